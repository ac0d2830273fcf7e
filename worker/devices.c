#include "worker/devices.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/base/numbers.h"
#include "engine/base/platform.h"
#include "engine/base/units.h"
#include "engine/exec/cuda.h"
#include "worker/log.h"

#define SEPARATORS ", "

static bool is_cpu(const struct backend *backend) {
    return backend->info.n_threads > 0;
}

static uint64_t choose_limit(const struct backend *backend, uint64_t asked_bytes) {
    const struct backend_info *info = &backend->info;
    if (asked_bytes <= info->free_bytes)
        return asked_bytes ? asked_bytes : info->free_bytes;
    log_line("warning: --mem is more than the %s that %s has available",
             units_size(info->free_bytes).text, info->name);
    return is_cpu(backend) ? asked_bytes : info->free_bytes; /* only a CPU can swap */
}

/* Takes `backend`, which is NULL if it could not be opened. */
static bool add_offer(struct offers *offers, struct backend *backend, uint64_t asked_bytes,
                      struct error *err) {
    if (!backend)
        return false;
    if (offers->count == COUNT_OF(offers->items)) {
        backend_free(backend);
        return fail(err, "one worker offers at most %d devices", MAX_WORKER_DEVICES);
    }
    struct offer *offer = &offers->items[offers->count++];
    offer->backend = backend;
    offer->budget.limit_bytes = choose_limit(backend, asked_bytes);
    offer->follows_machine = is_cpu(backend) && asked_bytes == 0;

    char threads[32] = "";
    if (is_cpu(backend))
        snprintf(threads, sizeof threads, ", %u thread%s", backend->info.n_threads,
                 backend->info.n_threads == 1 ? "" : "s");
    log_line("offering %s: %s%s, %s", backend->info.name, backend->info.description, threads,
             units_size(offer->budget.limit_bytes).text);
    return true;
}

static struct backend *open_gpu(const char *name, struct error *err) {
    struct cuda_gpus list;
    if (strncasecmp(name, "CUDA", 4) == 0) {
        if (!cuda_list(&list, err)) {
            error_prefix(err, "cannot use %s", name);
            return NULL;
        }
        for (uint32_t i = 0; i < list.count; i++)
            if (strcasecmp(name, list.gpus[i].name) == 0)
                return cuda_backend_new(i, err);
    }
    error_set(err, "there is no device \"%s\"; --list-devices shows those that there are", name);
    return NULL;
}

static bool open_one(const char *name, const struct device_choice *choice, struct offers *offers,
                     struct error *err) {
    for (size_t i = 0; i < offers->count; i++)
        if (strcasecmp(name, offers->items[i].backend->info.name) == 0)
            return fail(err, "--device names %s twice", name);
    struct backend *backend =
        strcasecmp(name, "CPU") == 0 ? cpu_backend_new(&choice->cpu, err) : open_gpu(name, err);
    return add_offer(offers, backend, choice->memory_bytes, err);
}

static bool open_named(const struct device_choice *choice, struct offers *offers,
                       struct error *err) {
    const char *rest = choice->names;
    for (rest += strspn(rest, SEPARATORS); *rest; rest += strspn(rest, SEPARATORS)) {
        size_t length = strcspn(rest, SEPARATORS);
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)length, rest);
        if (!open_one(name, choice, offers, err))
            return false;
        rest += length;
    }
    return offers->count > 0 || fail(err, "--device names no device");
}

bool devices_open(const struct device_choice *choice, struct offers *offers, struct error *err) {
    if (choice->names)
        return open_named(choice, offers, err);
    struct cuda_gpus list;
    if (!cuda_list(&list, err))
        log_line("no GPU: %s", err->message);
    for (uint32_t i = 0; i < list.count; i++)
        if (!add_offer(offers, cuda_backend_new(i, err), choice->memory_bytes, err))
            log_line("warning: leaving out a GPU: %s", err->message);
    return offers->count > 0 || open_one("CPU", choice, offers, err);
}

void devices_close(struct offers *offers) {
    while (offers->count > 0)
        backend_free(offers->items[--offers->count].backend);
}

bool devices_print(const struct cpu_settings *cpu, struct error *err) {
    struct backend *backend = cpu_backend_new(cpu, err);
    if (!backend)
        return false;
    printf("%s: %s (%s available)\n", backend->info.name, backend->info.description,
           units_size(backend->info.free_bytes).text);
    backend_free(backend);

    struct cuda_gpus list;
    if (!cuda_list(&list, err))
        log_line("no GPU: %s", err->message);
    for (uint32_t i = 0; i < list.count; i++)
        printf("%s: %s (%s)\n", list.gpus[i].name, list.gpus[i].description,
               units_size(list.gpus[i].total_bytes).text);
    return true;
}

uint64_t offer_free_bytes(const struct offer *offer) {
    uint64_t unused = offer->budget.limit_bytes - offer->budget.used_bytes;
    return offer->follows_machine ? min_size(unused, platform_available_bytes()) : unused;
}
