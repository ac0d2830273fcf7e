#include "worker/lease.h"

#include <inttypes.h>
#include <math.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"

enum { MAX_REPEATS_DUE = 16 * CREDIT_REQUESTS };
enum { DISCONNECTED_S = 5, CONTESTED_S = 1 };

double lease_expiry(const struct lease *lease) {
    const double silent_at = lease->renewed_at + LEASE_MS / 1000.0;
    if (lease->disconnected_at == 0)
        return silent_at;
    return fmin(silent_at,
                lease->disconnected_at + (lease->is_contested ? CONTESTED_S : DISCONNECTED_S));
}

void lease_note_route(struct lease *lease, const struct route *route) {
    lease->route = *route;
    lease->disconnected_at = 0;
    lease->is_contested = false;
}

bool lease_admit_repeat(struct lease *lease, struct error *err) {
    if (lease->n_repeats_due >= MAX_REPEATS_DUE)
        return fail(err, "%d repeated requests are waiting already", MAX_REPEATS_DUE);
    lease->n_repeats_due++;
    return true;
}

bool lease_admit(struct lease *lease, uint64_t number, size_t bytes, struct error *err) {
    if (lease->breach)
        return fail(err, "an earlier request was %s, so this lease takes no more", lease->breach);
    if (number != lease->n_admitted + 1) {
        lease->breach = "out of order";
        return fail(err, "request %" PRIu64 " came when %" PRIu64 " was due: a message was lost",
                    number, lease->n_admitted + 1);
    }
    if (!credit_allows(lease->n_admitted - lease->n_finished, lease->unanswered_bytes, bytes)) {
        lease->breach = "over its credit";
        return fail(err, "request %" PRIu64 " is over the lease's credit", number);
    }
    lease->n_admitted++;
    lease->is_cancelled[number % CREDIT_REQUESTS] = false;
    lease->unanswered_bytes += bytes;
    return true;
}

void lease_settle(struct lease *lease, size_t bytes) {
    lease->unanswered_bytes -= bytes;
    lease->n_finished++;
}

void lease_cancel(struct lease *lease, uint64_t number) {
    if (number > lease->n_finished && number <= lease->n_admitted)
        lease->is_cancelled[number % CREDIT_REQUESTS] = true;
}

bool lease_note_role(struct lease *lease, ProtobufCBinaryData role, struct error *err) {
    if (role.len > MAX_ROLE_BYTES)
        return fail(err, "a role is at most %s", units_size(MAX_ROLE_BYTES).text);
    buffer_free(&lease->role);
    buffer_append(&lease->role, role.data, role.len);
    return true;
}

struct lease *leases_add(struct lease_table *table, const Wire__Hello *hello, const char *address,
                         struct error *err) {
    if (table->count == MAX_LEASES) {
        error_set(err, "the worker has its limit of %d leases already", MAX_LEASES);
        return NULL;
    }
    struct lease *lease = calloc(1, sizeof *lease);
    if (!lease) {
        error_set(err, "out of memory");
        return NULL;
    }
    randombytes_buf(&lease->id, sizeof lease->id);
    lease->device = hello->device;
    lease->max_threads = hello->max_threads;
    lease->prefetches = hello->prefetches;
    lease->renewed_at = clock_seconds();
    char name[96];
    decode_text(name, sizeof name, hello->master);
    snprintf(lease->master, sizeof lease->master, "%s at %s", name, address);

    pthread_mutex_lock(&table->lock);
    table->items[table->count++] = lease;
    pthread_mutex_unlock(&table->lock);
    return lease;
}

struct lease *leases_renew(struct lease_table *table, uint64_t id) {
    for (size_t i = 0; i < table->count; i++) {
        struct lease *lease = table->items[i];
        if (lease->id == id) {
            lease->renewed_at = clock_seconds();
            return lease;
        }
    }
    return NULL;
}

void leases_remove(struct lease_table *table, struct lease *lease) {
    lease->has_ended = true;
    buffer_free(&lease->role);
    for (size_t i = 0; i < CREDIT_REQUESTS; i++)
        lease->is_cancelled[i] = true;
    pthread_mutex_lock(&table->lock);
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i] == lease)
            table->items[i] = table->items[--table->count];
    pthread_mutex_unlock(&table->lock);
}

bool leases_contest(struct lease_table *table, uint32_t device) {
    bool holds_memory = false;
    for (size_t i = 0; i < table->count; i++) {
        struct lease *lease = table->items[i];
        if (lease->device != device || lease->disconnected_at == 0)
            continue;
        lease->is_contested = true;
        holds_memory |= lease->held_bytes > 0 || lease->n_finished < lease->n_admitted;
    }
    return holds_memory;
}

bool leases_are_prefetching(const struct lease_table *table, uint32_t device) {
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i]->prefetches && table->items[i]->device == device)
            return true;
    return false;
}

uint64_t leases_others_bytes(const struct lease_table *table, const struct lease *lease) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i] != lease && table->items[i]->device == lease->device)
            bytes += table->items[i]->held_bytes;
    return bytes;
}

void leases_describe_others(struct lease_table *table, const struct lease *lease,
                            struct buffer *text) {
    const char *separator = "";
    pthread_mutex_lock(&table->lock);
    for (size_t i = 0; i < table->count; i++) {
        const struct lease *other = table->items[i];
        if (other == lease || other->device != lease->device || other->held_bytes == 0)
            continue;
        buffer_printf(text, "%s%s holds %s", separator, other->master,
                      units_size(other->held_bytes).text);
        separator = ", ";
    }
    pthread_mutex_unlock(&table->lock);
}
