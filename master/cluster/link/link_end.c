#include "master/cluster/link/link_end.h"

#include <assert.h>
#include <poll.h>

#include "proto/encoding_links.h"

/* Only the master's other devices dial it. */
static bool open_own(struct link_end *end, struct error *err) {
    if (!end->has_opened) {
        if (!(end->mesh = mesh_new(err)))
            return false;
        local_device_link(end->device, mesh_peers(end->mesh));
    }
    struct error failure = {""};
    uint16_t port;
    if (!address_parse("127.0.0.1", &end->address, err))
        return false;
    end->address = address_with_port(&end->address, 0);
    if (mesh_listen(end->mesh, &end->address, &port, &failure))
        end->address = address_with_port(&end->address, port);
    decode_text(end->port_failure, sizeof end->port_failure, failure.message);
    return true;
}

static bool open_remote(struct link_end *end, struct error *err) {
    struct message message = {0};
    encode_open_links(&message, remote_device_ticket(end->device), !end->has_opened);
    const Wire__Reply *reply =
        remote_device_ask(end->device, &message, WIRE__REPLY__KIND_LINKS, end->meanwhile, err);
    if (reply) {
        end->address = address_with_port(&remote_device_origin(end->device)->address,
                                         (uint16_t)reply->links->port);
        decode_text(end->port_failure, sizeof end->port_failure, reply->links->port_failure);
    }
    message_clear(&message);
    return reply;
}

bool link_end_open(struct link_end *end, struct error *err) {
    return end->has_opened = end->device->info.worker ? open_remote(end, err) : open_own(end, err);
}

bool link_end_connect(struct link_end *end, const struct peer_invitation *invitations, size_t count,
                      double silence_s, struct error *err) {
    if (end->mesh)
        return mesh_connect(end->mesh, invitations, count, silence_s, err);
    struct message message = {0};
    encode_connect_links(&message, remote_device_ticket(end->device), invitations, count,
                         silence_s);
    return remote_device_send(end->device, &message, err);
}

bool link_end_query(struct link_end *end, struct buffer *statuses, struct error *err) {
    if (end->mesh) {
        while (mesh_is_connecting(end->mesh)) /* its device's thread is the one that may watch */
            poll(NULL, 0, 1);
        mesh_describe(end->mesh, statuses);
        return true;
    }
    struct message message = {0};
    encode_query_links(&message, remote_device_ticket(end->device));
    const Wire__Reply *reply =
        remote_device_ask(end->device, &message, WIRE__REPLY__KIND_LINKS, end->meanwhile, err);
    if (reply)
        decode_link_statuses(reply->links, statuses);
    message_clear(&message);
    return reply;
}

bool link_end_recall(struct link_end *end, uint64_t tag, struct buffer *values, struct error *err) {
    assert(!end->mesh);
    struct message message = {0};
    struct step_result result;
    encode_recall(&message, remote_device_ticket(end->device), tag);
    const Wire__Reply *reply =
        remote_device_ask(end->device, &message, WIRE__REPLY__KIND_RECALLED, end->meanwhile, err);
    const bool ok =
        reply && decode_result(&message, reply->recalled, &result, &(struct device_stats){0}, err);
    if (ok)
        buffer_append(values, result.values, result.n_values * sizeof *result.values);
    message_clear(&message);
    return ok;
}
