#include "master/commands/shared/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "engine/base/units.h"
#include "engine/exec/backends.h"
#include "master/hub/hub.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/job_view.h"

static char *pull(const char *repository, struct error *err) {
    struct job_view view;
    job_view_start(&view);
    char *path = hub_pull(repository, HUB_PREFER_CACHE, &view.observer, err);
    job_view_end(&view);
    return path;
}

bool model_file_open(struct model_file *file, const char *path, const char *repository,
                     struct error *err) {
    char *pulled = path ? NULL : pull(repository, err);
    if (!path && !pulled)
        return false;
    file->gguf = gguf_open(path ? path : pulled, err);
    free(pulled);
    if (!file->gguf)
        return false;
    file->model = model_new(file->gguf, err);
    return file->model != NULL;
}

void model_file_close(struct model_file *file) {
    model_free(file->model);
    gguf_free(file->gguf);
    *file = (struct model_file){0};
}

static void on_notice(void *context, const char *line) {
    (void)context;
    terminal_notice("%s", line);
}

bool runtime_print_devices(struct error *err) {
    struct buffer text = {0};
    const bool ok = backends_describe(&(struct cpu_settings){.isa = getenv("SHOAL_ISA")},
                                      &(struct observer){.notice = on_notice}, &text, err);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    return ok;
}

static void on_progress(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    struct runtime *runtime = context;
    progress_update(&runtime->progress, done_bytes, total_bytes);
}

bool runtime_plan(struct runtime *runtime, const struct model *model,
                  const struct cluster_settings *settings, struct error *err) {
    struct cluster_settings watched = *settings;
    watched.remote.interrupted = interrupt_catch();
    watched.remote.notice = on_notice;
    watched.remote.context = runtime;
    watched.progress = on_progress;
    runtime->progress.label = settings->nodes ? "uploading" : "loading";
    const double start = clock_seconds();
    runtime->cluster = cluster_new(model, &watched, err);
    runtime->load_seconds = clock_seconds() - start;
    return runtime->cluster != NULL;
}

static void print_node(const struct cluster_node *node, int name_width) {
    struct buffer holds = {0}, device = {0};
    if (node->n_layers > 0)
        buffer_printf(&holds, "%u", node->first_layer);
    if (node->n_layers > 1)
        buffer_printf(&holds, "-%u", node->first_layer + node->n_layers - 1);
    if (node->has_output)
        buffer_append_text(&holds, node->n_layers ? ", output" : "output");
    const struct backend_info *hardware = &node->device->hardware;
    buffer_append_text(&device, hardware->description);
    if (hardware->n_threads)
        buffer_printf(&device, ", %u thread%s", hardware->n_threads, plural(hardware->n_threads));
    terminal_notice("  %-*s  %-15s %9s %9s  %s", name_width, node->device->name,
                    buffer_text(&holds), units_size(node->weight_bytes).text,
                    units_size(node->cache_bytes).text, buffer_text(&device));
    buffer_free(&holds);
    buffer_free(&device);
}

void runtime_print_plan(const struct runtime *runtime) {
    const struct cluster *cluster = runtime->cluster;
    const struct model_info *info = model_info(cluster_model(cluster));
    terminal_line(STYLE_BOLD, "%s, %u layers, %s, context of %u tokens", info->architecture,
                  info->n_layers, units_size(info->weight_bytes).text, cluster_context(cluster));
    size_t name_width = strlen("node");
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        name_width = max_size(name_width, strlen(cluster_node(cluster, i)->device->name));
    terminal_line(STYLE_DIM, "  %-*s  %-15s %9s %9s  %s", (int)name_width, "node", "layers",
                  "weights", "KV cache", "device");
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        print_node(cluster_node(cluster, i), (int)name_width);
}

bool runtime_load(struct runtime *runtime, struct error *err) {
    const double start = clock_seconds();
    if (cluster_load(runtime->cluster, err))
        runtime->scheduler = scheduler_new(runtime->cluster, err);
    progress_end(&runtime->progress);
    runtime->load_seconds += clock_seconds() - start;
    return runtime->scheduler != NULL;
}

void runtime_stop(struct runtime *runtime) {
    scheduler_free(runtime->scheduler);
    cluster_free(runtime->cluster);
    *runtime = (struct runtime){0};
}

bool runtime_finish_requests(struct scheduler *scheduler, struct error *err) {
    while (scheduler_is_busy(scheduler)) {
        if (interrupt_is_pending())
            return fail(err, "interrupted");
        if (!scheduler_advance(scheduler, err))
            return false;
    }
    return true;
}
