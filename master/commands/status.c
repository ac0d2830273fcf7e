/* shoal status: which workers are up, what they offer, and who uses them. */
#include <stdio.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/cluster/link/status_query.h"
#include "master/commands/command.h"
#include "master/commands/shared/model_flags.h"
#include "master/commands/shared/plan_text.h"
#include "master/commands/shared/role_report.h"
#include "master/commands/shared/runtime.h"
#include "master/server/json_build.h"
#include "master/terminal/json_output.h"
#include "proto/encoding.h"

struct options {
    struct cluster_options cluster;
    bool as_json;
};

static const struct flag rows[] = {
    {"--rpc", "HOST:PORT,...", "the workers; the word auto finds those that hold the key",
     FLAG_LIST(struct options, cluster.nodes), .environment = "SHOAL_RPC"},
    {"--key", "FILE", "the master's key, from `shoal keygen`",
     FLAG_TEXT(struct options, cluster.key_path), .environment = "SHOAL_KEY"},
    {"--rpc-timeout", "SECONDS", "silence after which a worker counts as down",
     FLAG_DOUBLE(struct options, cluster.timeout_s, 0.1, 86400), .initial = "5"},
    {"--rpc-wait", "SECONDS", "how long to wait for a worker that is not up",
     FLAG_DOUBLE(struct options, cluster.wait_s, 0, 86400), .initial = "0"},
    {"--json", NULL, "print JSON", FLAG_SWITCH(struct options, as_json)},
    {0},
};

static bool check(const void *parsed, struct error *err) {
    const struct cluster_options *cluster = &((const struct options *)parsed)->cluster;
    if (!cluster_options_has_nodes(cluster))
        return fail(err, "no worker is named; give --rpc, or set SHOAL_RPC");
    return cluster_options_check(cluster, err);
}

/* A worker's text, made safe for a terminal. */
struct safe {
    char text[256];
};
static struct safe safe(const char *text) {
    struct safe copy;
    decode_text(copy.text, sizeof copy.text, text);
    return copy;
}

/* `plans` gets one role for each master's model, under a heading. */
static void append_master(const Wire__Holder *master, json_t *plans, struct buffer *out) {
    json_t *role = role_report(master);
    buffer_printf(out, "    %s holds %s\n", safe(master->name).text,
                  units_size(master->bytes).text);
    role_append_part(role, out);
    if (json_array_size(json_object_get(role, "bottlenecks")) > 0) {
        struct error heading;
        error_set(&heading, "the predicted bottlenecks of %s, for %s:",
                  json_string_value(json_object_get(role, "model")), safe(master->name).text);
        json_object_set_nocheck(plans, heading.message, role);
    }
    json_decref(role);
}

static void append_device(const Wire__DeviceStatus *device, json_t *plans, struct buffer *out) {
    buffer_printf(out, "  %s: ", safe(device->name).text);
    plan_text_device(safe(device->description).text, device->n_threads, out);
    buffer_printf(out, "\n    %s free of %s", units_size(device->free_bytes).text,
                  units_size(device->limit_bytes).text);
    if (device->idle_bytes)
        buffer_printf(out, "; %s of weights stay loaded until that is needed",
                      units_size(device->idle_bytes).text);
    buffer_append_text(out, "\n");
    for (size_t i = 0; i < device->n_masters; i++)
        append_master(device->masters[i], plans, out);
}

static void append_worker(const struct status_query *worker, json_t *plans, struct buffer *out) {
    const Wire__Status *status = worker->status;
    buffer_printf(out, "%s: ", endpoint_name(&worker->endpoint).text);
    if (!status) {
        buffer_printf(out, "down: %s\n", worker->err.message);
        return;
    }
    buffer_printf(out, "up, Shoal %s, protocol %u\n", safe(status->version->program).text,
                  status->version->protocol);
    for (size_t i = 0; i < status->n_devices; i++)
        append_device(status->devices[i], plans, out);
    if (status->has_cache_bytes)
        buffer_printf(out, "  weight cache: %s of %s\n", units_size(status->cache_bytes).text,
                      units_size(status->cache_limit_bytes).text);
    else
        buffer_append_text(out, "  no weight cache\n");
}

static bool print_text(const struct status_queries *workers, struct error *err) {
    struct buffer out = {0};
    json_t *plans = json_object(), *role;
    const char *heading;
    for (size_t i = 0; i < workers->count; i++)
        append_worker(&workers->items[i], plans, &out);
    json_object_foreach(plans, heading, role) {
        buffer_printf(&out, "%s\n", heading);
        role_append_bottlenecks(role, &out);
    }
    json_decref(plans);
    fputs(buffer_text(&out), stdout);
    const bool ok = !out.failed || fail_no_memory(err);
    buffer_free(&out);
    return ok;
}

static json_int_t whole(uint64_t number) {
    return (json_int_t)min_size(number, INT64_MAX);
}

static json_t *make_device(const Wire__DeviceStatus *device) {
    json_t *masters = json_array();
    for (size_t i = 0; i < device->n_masters; i++)
        masters = json_build_append(masters, json_pack("{ss sI so}", "name",
                                                       safe(device->masters[i]->name).text, "bytes",
                                                       whole(device->masters[i]->bytes), "role",
                                                       role_report(device->masters[i])));
    return json_pack("{ss ss sI sI sI sI so}", "name", safe(device->name).text, "description",
                     safe(device->description).text, "n_threads", whole(device->n_threads),
                     "limit_bytes", whole(device->limit_bytes), "free_bytes",
                     whole(device->free_bytes), "idle_bytes", whole(device->idle_bytes), "masters",
                     masters);
}

static json_t *make_worker(const struct status_query *worker) {
    const Wire__Status *status = worker->status;
    json_t *name = json_build_text(endpoint_name(&worker->endpoint).text);
    if (!status)
        return json_pack("{so sb so}", "name", name, "up", false, "error",
                         json_build_text(worker->err.message));
    json_t *devices = json_array();
    for (size_t i = 0; i < status->n_devices; i++)
        devices = json_build_append(devices, make_device(status->devices[i]));
    json_t *cache = status->has_cache_bytes
                        ? json_pack("{sI sI}", "bytes", whole(status->cache_bytes), "limit_bytes",
                                    whole(status->cache_limit_bytes))
                        : json_null();
    return json_pack("{so sb ss sI so so}", "name", name, "up", true, "version",
                     safe(status->version->program).text, "protocol",
                     whole(status->version->protocol), "devices", devices, "cache", cache);
}

static bool print_json(const struct status_queries *workers, struct error *err) {
    json_t *list = json_array();
    for (size_t i = 0; i < workers->count; i++)
        list = json_build_append(list, make_worker(&workers->items[i]));
    return json_output_print(list, err);
}

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct remote_settings settings = cluster_options_remote(&options->cluster);
    settings.notice = runtime_notice;
    struct status_queries workers;
    bool ok = status_queries_run(&workers, options->cluster.nodes, &settings, err) &&
              (options->as_json ? print_json : print_text)(&workers, err);
    size_t n_down = 0;
    for (size_t i = 0; i < workers.count; i++)
        n_down += !workers.items[i].status;
    fflush(stdout);
    if (ok && n_down)
        ok = fail(err, "%zu of %zu worker%s gave no status", n_down, workers.count,
                  plural(workers.count));
    status_queries_clear(&workers);
    return ok;
}

const struct command status_command = {
    .name = "status",
    .summary = "show which workers are up, and who uses them",
    .usage = {"shoal status", "--rpc HOST:PORT,... [options]",
              "Lists each worker's version, devices, memory, weight cache and masters, with its "
              "stage and links in each one's plan. It takes no "
              "lease, so busy workers answer too. The exit status is 1 if any is down.",
              (const struct flag_group[]){{"Options", rows, 0}, {0}},
              "shoal status --rpc 192.168.1.20,192.168.1.21 --key keys/master.key"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
