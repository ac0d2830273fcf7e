#include "worker/devices.h"

#include <stdio.h>

#include "engine/base/platform.h"
#include "engine/base/units.h"
#include "engine/exec/backends.h"
#include "kernels/numbers.h"
#include "worker/log.h"

enum { MAX_RESERVE_BYTES = 1 << 30, RESERVE_SHARE = 8 }; /* that idle weights leave to others */
enum { OVERHEAD_BYTES = 96 << 20, WHOLLY_OFFERED_BYTES = 256 << 20 };

static void log_notice(void *context, const char *text) {
    (void)context;
    log_line("%s", text);
}

static const struct observer to_log = {.notice = log_notice};

static uint64_t choose_memory(const struct backend *backend, uint64_t asked_bytes) {
    const struct backend_info *info = &backend->info;
    if (asked_bytes <= info->free_bytes)
        return asked_bytes ? asked_bytes : info->free_bytes;
    log_line("warning: --mem is more than the %s that %s has available",
             units_size(info->free_bytes).text, info->name);
    return backend_is_cpu(backend) ? asked_bytes : info->free_bytes; /* only a CPU can swap */
}

/* A CPU's memory also holds the program, and weights on their way in. */
static uint64_t choose_limit(const struct backend *backend, uint64_t asked_bytes) {
    const uint64_t bytes = choose_memory(backend, asked_bytes);
    if (!backend_is_cpu(backend) || bytes <= WHOLLY_OFFERED_BYTES)
        return bytes;
    return max_size(bytes - OVERHEAD_BYTES, WHOLLY_OFFERED_BYTES);
}

static void add_offer(struct offers *offers, struct backend *backend, uint64_t asked_bytes) {
    struct offer *offer = &offers->items[offers->count++];
    offer->backend = backend;
    offer->budget.limit_bytes = choose_limit(backend, asked_bytes);
    offer->follows_machine = !backend_is_cpu(backend) || asked_bytes == 0;

    char threads[32] = "";
    if (backend_is_cpu(backend))
        snprintf(threads, sizeof threads, ", %u thread%s", backend->info.n_threads,
                 backend->info.n_threads == 1 ? "" : "s");
    log_line("offering %s: %s%s, %s", backend->info.name, backend->info.description, threads,
             units_size(offer->budget.limit_bytes).text);
}

static bool start_readers(struct offer *offer, const struct cpu_settings *cpu, struct error *err) {
    if (!(offer->cores = cores_new(cpu->cpus, err)))
        return false;
    offer->n_readers = (uint32_t)min_size(
        cpu->n_threads ? cpu->n_threads : cores_count(offer->cores), MAX_READERS);
    offer->readers = pool_new(offer->n_readers, offer->cores, 1, err);
    return offer->readers;
}

bool devices_open(const struct device_choice *choice, const struct sources *sources,
                  struct offers *offers, struct error *err) {
    struct backends backends = {0};
    if (!choice->names)
        backends_open_gpus(&backends, true, &to_log);
    bool ok = backends.count > 0 ||
              backends_open(&backends, choice->names ? choice->names : "CPU", &choice->cpu, err);
    if (ok && backends.count > COUNT_OF(offers->items))
        ok = fail(err, "one worker offers at most %d devices", MAX_WORKER_DEVICES);
    for (size_t i = 0; ok && i < backends.count; i++) {
        add_offer(offers, backends.items[i], choice->memory_bytes);
        backends.items[i] = NULL;
        offers->items[i].sources = sources;
        ok = start_readers(&offers->items[i], &choice->cpu, err);
    }
    backends_close(&backends);
    return ok;
}

void devices_close(struct offers *offers) {
    while (offers->count > 0) {
        struct offer *offer = &offers->items[--offers->count];
        budget_drop_idle(&offer->budget, offer->backend, 0);
        backend_free(offer->backend);
        pool_free(offer->readers);
        cores_free(offer->cores);
    }
}

bool devices_print(const struct cpu_settings *cpu, struct error *err) {
    struct buffer text = {0};
    const bool ok = backends_describe(cpu, &to_log, &text, err);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    return ok;
}

static uint64_t available_bytes(const struct backend *backend) {
    return backend->ops->available_bytes ? backend->ops->available_bytes(backend)
                                         : platform_available_bytes();
}

uint64_t offer_free_bytes(const struct offer *offer) {
    uint64_t unused = offer->budget.limit_bytes - offer->budget.used_bytes;
    if (!offer->follows_machine)
        return unused;
    return min_size(unused, available_bytes(offer->backend) + offer->budget.idle_bytes);
}

void offer_relieve_machine(struct offer *offer) {
    const uint64_t idle = offer->budget.idle_bytes, available = available_bytes(offer->backend);
    const uint64_t reserve =
        min_size(offer->backend->info.free_bytes / RESERVE_SHARE, MAX_RESERVE_BYTES);
    if (available >= reserve)
        return;
    budget_drop_idle(&offer->budget, offer->backend,
                     idle - min_size(2 * reserve - available, idle));
    log_line("memory is short, so %s of idle weights were dropped",
             units_size(idle - offer->budget.idle_bytes).text);
}
