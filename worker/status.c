#include "worker/status.h"

struct holders {
    Wire__Holder items[MAX_LEASES], *list[MAX_LEASES];
    size_t count, role_bytes;
};

/* However many masters there are, the reply must stay within a header. */
static void add_role(Wire__Holder *holder, const struct lease *lease, size_t *total_bytes) {
    holder->has_role = lease->role.size && *total_bytes + lease->role.size <= MAX_HEADER_BYTES / 2;
    holder->role =
        (ProtobufCBinaryData){.len = lease->role.size, .data = (uint8_t *)lease->role.data};
    *total_bytes += lease->role.size;
}

static Wire__DeviceStatus describe(const struct offers *offers, size_t index,
                                   const struct lease_table *leases, struct holders *holders) {
    const struct offer *offer = &offers->items[index];
    Wire__DeviceStatus device = WIRE__DEVICE_STATUS__INIT;
    device.name = offer->backend->info.name;
    device.description = offer->backend->info.description;
    device.n_threads = offer->backend->info.n_threads;
    device.limit_bytes = offer->budget.limit_bytes;
    device.free_bytes = offer_free_bytes(offer);
    device.idle_bytes = offer->budget.idle_bytes;
    device.masters = holders->list + holders->count;
    for (size_t i = 0; i < leases->count; i++) {
        if (leases->items[i]->device != index)
            continue;
        Wire__Holder *holder = &holders->items[holders->count];
        *holder = (Wire__Holder)WIRE__HOLDER__INIT;
        holder->name = leases->items[i]->master;
        holder->bytes = leases->items[i]->held_bytes;
        add_role(holder, leases->items[i], &holders->role_bytes);
        holders->list[holders->count++] = holder;
        device.n_masters++;
    }
    return device;
}

void status_encode(struct message *reply, const struct offers *offers,
                   const struct lease_table *leases) {
    Wire__DeviceStatus devices[MAX_WORKER_DEVICES], *list[MAX_WORKER_DEVICES];
    struct holders holders = {0};
    for (size_t i = 0; i < offers->count; i++) {
        devices[i] = describe(offers, i, leases, &holders);
        list[i] = &devices[i];
    }
    Wire__Version version = protocol_version();
    Wire__Status status = WIRE__STATUS__INIT;
    status.version = &version;
    status.devices = list;
    status.n_devices = offers->count;
    const struct strip_cache *cache = offers->items[0].sources->cache;
    if (cache) {
        status.has_cache_bytes = status.has_cache_limit_bytes = true;
        status.cache_bytes = strip_cache_bytes(cache);
        status.cache_limit_bytes = strip_cache_limit(cache);
    }
    Wire__Reply header = encode_reply_envelope(0, WIRE__REPLY__KIND_STATUS);
    header.status = &status;
    message_add_header(reply, &header.base);
}
