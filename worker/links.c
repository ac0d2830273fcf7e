#include "worker/links.h"

#include <stdlib.h>

enum dialling links_dialling(bool is_keyed, const char *master_address) {
    struct address address;
    if (is_keyed)
        return DIALS_ANYBODY;
    return address_parse(master_address, &address, &(struct error){""}) &&
                   address_is_loopback(&address)
               ? DIALS_LOOPBACK
               : DIALS_NOBODY;
}

void links_clear(struct lease_links *links) {
    relay_clear(&links->relay);
    links->mesh = NULL;
}

bool links_open(struct lease_links *links, const Wire__Request *request, struct message *reply,
                struct error *err) {
    if (request->open_links->is_fresh)
        links_clear(links);
    if (!links->mesh && !(links->mesh = mesh_new(err)))
        return false;
    links->relay.peers = mesh_peers(links->mesh);
    struct error failure;
    uint16_t port;
    const bool is_open = mesh_listen(links->mesh, &links->address, &port, &failure);
    encode_link_port(reply, request->number, port, is_open ? NULL : failure.message);
    return true;
}

static bool may_dial(const struct lease_links *links, const struct address *address) {
    return links->dialling == DIALS_ANYBODY ||
           (links->dialling == DIALS_LOOPBACK && address_is_loopback(address));
}

bool links_connect(struct lease_links *links, const Wire__ConnectLinks *wire, struct error *err) {
    const size_t count = wire->n_invitations;
    if (!links->mesh)
        return fail(err, "no port was opened for links");
    if (count > MAX_PEERS)
        return fail(err, "%zu links are more than the limit of %d", count, MAX_PEERS);
    struct peer_invitation *invitations = calloc(count + 1, sizeof *invitations);
    bool ok = invitations || fail_no_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = decode_invitation(wire->invitations[i], &invitations[i], err);
        if (!may_dial(links, &invitations[i].address))
            invitations[i].address.size = 0;
    }
    ok = ok && mesh_connect(links->mesh, invitations, count, wire->silence_s, err);
    free(invitations);
    return ok;
}

bool links_answer_query(struct lease_links *links, uint64_t number, struct message *reply) {
    struct buffer statuses = {0};
    if (links->mesh && mesh_is_connecting(links->mesh))
        return false;
    if (links->mesh)
        mesh_describe(links->mesh, &statuses);
    encode_link_statuses(reply, number, &statuses);
    buffer_free(&statuses);
    return true;
}

void links_watch(struct lease_links *links, struct buffer *descriptors) {
    struct peers *peers = links->relay.peers;
    if (relay_is_waiting(&links->relay))
        relay_watch(&links->relay, descriptors);
    else
        peers->ops->watch(peers, NULL, 0, descriptors);
}
