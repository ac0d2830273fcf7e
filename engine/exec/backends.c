#include "engine/exec/backends.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/base/units.h"

#define SEPARATORS ", "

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

static bool open_one(struct backends *backends, const char *name, const struct cpu_settings *cpu,
                     struct error *err) {
    for (size_t i = 0; i < backends->count; i++)
        if (strcasecmp(name, backends->items[i]->info.name) == 0)
            return fail(err, "--device names %s twice", name);
    struct backend *backend =
        strcasecmp(name, "CPU") == 0 ? cpu_backend_new(cpu, err) : open_gpu(name, err);
    if (backend)
        backends->items[backends->count++] = backend;
    return backend;
}

bool backends_open(struct backends *backends, const char *names, const struct cpu_settings *cpu,
                   struct error *err) {
    for (names += strspn(names, SEPARATORS); *names; names += strspn(names, SEPARATORS)) {
        const size_t length = strcspn(names, SEPARATORS);
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        if (!open_one(backends, name, cpu, err))
            return false;
        names += length;
    }
    return backends->count > 0 || fail(err, "--device names no device");
}

static void list_gpus(struct cuda_gpus *list, bool is_expected, const struct observer *user) {
    struct error err;
    if (!cuda_list(list, &err) && (is_expected || list->has_driver))
        observer_notice(user, "no GPU: %s", err.message);
}

void backends_open_gpus(struct backends *backends, bool is_expected, const struct observer *user) {
    struct cuda_gpus list;
    list_gpus(&list, is_expected, user);
    for (uint32_t i = 0; i < list.count; i++) {
        struct error err;
        if ((backends->items[backends->count] = cuda_backend_new(i, &err)))
            backends->count++;
        else
            observer_notice(user, "warning: leaving out a GPU: %s", err.message);
    }
}

void backends_close(struct backends *backends) {
    while (backends->count > 0)
        backend_free(backends->items[--backends->count]);
}

bool backends_describe(const struct cpu_settings *cpu, const struct observer *user,
                       struct buffer *out, struct error *err) {
    struct backend *backend = cpu_backend_new(cpu, err);
    if (!backend)
        return false;
    buffer_printf(out, "%s: %s (%s available)\n", backend->info.name, backend->info.description,
                  units_size(backend->info.free_bytes).text);
    backend_free(backend);
    struct cuda_gpus list;
    list_gpus(&list, true, user);
    for (uint32_t i = 0; i < list.count; i++)
        buffer_printf(out, "%s: %s (%s)\n", list.gpus[i].name, list.gpus[i].description,
                      units_size(list.gpus[i].total_bytes).text);
    return !out->failed || fail_no_memory(err);
}
