#include "master/commands/shared/model_flags.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/exec/cpu/pool.h"
#include "kernels/numbers.h"
#include "master/hub/settings.h"
#include "proto/endpoint.h"

bool flag_parse_cache_format(const struct flag *flag, const char *text, void *field,
                             struct error *err) {
    (void)flag;
    static const enum format_id ids[] = {FORMAT_F16, FORMAT_F32, FORMAT_Q8_0, FORMAT_Q4_0};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (strcasecmp(text, format_get(ids[i])->name) == 0) {
            *(const struct format **)field = format_get(ids[i]);
            return true;
        }
    return fail(err, "a KV cache of type \"%s\" is not available; use f16, f32, q8_0 or q4_0",
                text);
}

struct cache_formats cache_formats_from_flags(const struct format *keys,
                                              const struct format *values) {
    if (!keys && !values)
        return CACHE_OF(FORMAT_F16);
    return (struct cache_formats){.keys = format_id(keys ? keys : values),
                                  .values = format_id(values ? values : keys)};
}

bool flag_parse_layer_count(const struct flag *flag, const char *text, void *field,
                            struct error *err) {
    const bool is_unlimited = strcmp(text, "all") == 0 || strcmp(text, "auto") == 0 ||
                              strcmp(text, "-2") == 0; /* llama.cpp's number for all */
    return flag_parse_int(flag, is_unlimited ? "-1" : text, field, err);
}

static bool parse_split_mode(const struct flag *flag, const char *text, void *field,
                             struct error *err) {
    const bool is_row = strcmp(text, "row") == 0; /* llama.cpp's older name for splitting tensors */
    return flag_parse_choice(flag, is_row ? "tensor" : text, field, err);
}

static bool parse_shares(const struct flag *flag, const char *text, void *field,
                         struct error *err) {
    (void)flag;
    struct share_list *shares = field;
    shares->count = 0;
    double total = 0;
    for (const char *next = text; *next;) {
        char *end;
        const double share = strtod(next, &end);
        if (end == next || !strchr(",/ ", *end) || !isfinite(share) || share < 0)
            return fail(err, "\"%s\" is not a list of shares; write it like 3,1", text);
        if (shares->count == MAX_SHARES)
            return fail(err, "give at most %d shares", MAX_SHARES);
        shares->items[shares->count++] = share;
        total += share;
        next = end + strspn(end, ",/ ");
    }
    return total > 0 || fail(err, "at least one share must be above 0");
}

static bool parse_offline(const struct flag *flag, const char *text, void *field,
                          struct error *err) {
    (void)flag, (void)text, (void)field, (void)err;
    hub_go_offline();
    return true;
}

const struct flag model_flags[] = {
    {"-m, --model", "FILE", "the GGUF model", FLAG_TEXT(struct model_options, path),
     .llama_scope = LLAMA_MODEL},
    {"-hf, -hfr, --hf-repo", "REPO[:QUANT]", "a model from Hugging Face, downloaded once",
     FLAG_TEXT(struct model_options, repository)},
    {"--offline", NULL, "use only models that are already downloaded", .parse = parse_offline},
    {"-c, --ctx-size", "N",
     "tokens in the KV cache; 0 is the trained context (default: that, or as much as fits)",
     FLAG_OPTIONAL_WHOLE(struct model_options, context, 0, MAX_CONTEXT)},
    {"-b, --batch-size", "N", "a step takes at most the smaller of -b and -ub tokens",
     FLAG_UINT(struct model_options, n_batch, 1, INT32_MAX), .initial = DEFAULT_BATCH},
    {"-ub, --ubatch-size", "N", "see -b",
     FLAG_UINT(struct model_options, n_micro_batch, 1, INT32_MAX), .initial = DEFAULT_MICRO_BATCH},
    {"-ctk, --cache-type-k", CACHE_TYPE_NAMES, KEY_TYPE_HELP,
     FLAG_CUSTOM(struct model_options, key_format, const struct format *, flag_parse_cache_format)},
    {"-ctv, --cache-type-v", CACHE_TYPE_NAMES, VALUE_TYPE_HELP,
     FLAG_CUSTOM(struct model_options, value_format, const struct format *,
                 flag_parse_cache_format)},
    {"--swa-full", NULL, "sliding-window layers keep every position, so any prefix can be reused",
     FLAG_SWITCH(struct model_options, keeps_all_positions)},
    {"-t, --threads", "N", "threads on this machine (default: its physical cores)",
     FLAG_INT(struct model_options, n_threads, -1, POOL_MAX_THREADS)},
    {"-ngl, --gpu-layers, --n-gpu-layers", "N",
     "at most N layers leave this machine's CPU, for workers or GPUs",
     FLAG_CUSTOM(struct model_options, n_offloaded_layers, int32_t, flag_parse_layer_count),
     .min = -1, .max = INT32_MAX, .initial = "all"},
    {"-fa, --flash-attn", "[on|off|auto|1|0|-1|true|false]", NULL, FLAG_IGNORED},
    {"-tb, --threads-batch, -np, --parallel", "N", NULL, FLAG_IGNORED},
    {"--mmap, --no-mmap, --mlock, --warmup, --no-warmup", NULL, NULL, FLAG_IGNORED},
    {0},
};

const struct flag cluster_flags[] = {
    {"--rpc", "HOST:PORT,...",
     "the workers; the word auto finds those that hold the key, and local makes this machine a "
     "node too",
     FLAG_LIST(struct cluster_options, nodes), .environment = "SHOAL_RPC"},
    {"--key", "FILE", "the master's key, from `shoal keygen`",
     FLAG_TEXT(struct cluster_options, key_path), .environment = "SHOAL_KEY"},
    {"-sm, --split-mode", SPLIT_MODE_NAMES,
     "give each node some layers, or a part of every layer, or choose the mode and the nodes by "
     "predicted speed",
     FLAG_CUSTOM(struct cluster_options, mode, uint32_t, parse_split_mode), .initial = "layer"},
    {"--group-size", "N",
     "with -sm tensor, make a pipeline of groups of N nodes (default: one group of all)",
     FLAG_UINT(struct cluster_options, group_size, 1, 1024)},
    {"-ts, --tensor-split", "3,1", "the nodes' shares, in the list's order (default: by speed)",
     FLAG_CUSTOM(struct cluster_options, shares, struct share_list, parse_shares)},
    {"--no-links", NULL, "let all that the nodes exchange pass the master",
     FLAG_SWITCH(struct cluster_options, has_no_links)},
    {"--remeasure", NULL, "measure the nodes and links afresh",
     FLAG_SWITCH(struct cluster_options, remeasures)},
    {"--rpc-timeout", "SECONDS", "silence after which a worker counts as lost",
     FLAG_DOUBLE(struct cluster_options, timeout_s, 0.1, 86400), .initial = "5"},
    {"--rpc-wait", "SECONDS", "how long to wait for a worker that is not up",
     FLAG_DOUBLE(struct cluster_options, wait_s, 0, 86400), .initial = "10"},
    {"-dev, --device", "CUDA0,...", "this machine's devices to use, or none (default: every GPU)",
     FLAG_LIST(struct cluster_options, devices)},
    {"--cpus", "0-7,16-23", "the cores to bind this machine's threads to",
     FLAG_LIST(struct cluster_options, cpus)},
    {0},
};

bool cluster_options_check(const struct cluster_options *cluster, struct error *err) {
    if (cluster->mode == SPLIT_AUTO && cluster->shares.count)
        return fail(
            err, "-sm auto chooses the shares itself; leave out -ts, or give -sm layer or tensor");
    if (cluster->group_size && cluster->mode != SPLIT_TENSOR)
        return fail(err, "--group-size sets the groups of a tensor split; give -sm tensor with it");
    const bool discovers = remote_list_has(cluster->nodes, NODE_AUTO);
    if (discovers && !cluster_options_remote(cluster).key_path)
        return fail(err, "--rpc auto finds the workers that hold this master's key, but it has "
                         "none; give master.key with --key or SHOAL_KEY");
    if (discovers && cluster->shares.count)
        return fail(err, "-ts needs to know the nodes, which --rpc auto does not; leave out -ts, "
                         "or list the workers");
    struct buffer endpoints = {0};
    const bool ok = !cluster->nodes || endpoint_parse_list(cluster->nodes, &endpoints, err);
    buffer_free(&endpoints);
    return ok || fail_within(err, "--rpc");
}

bool model_options_check(const struct model_options *model, const struct cluster_options *cluster,
                         struct error *err) {
    if (!model->path && !model->repository)
        return fail(err, NO_MODEL_MESSAGE);
    if (model->path && model->repository)
        return fail(err, "-m and -hf both name a model; give one of them");
    return cluster_options_check(cluster, err);
}

struct remote_settings cluster_options_remote(const struct cluster_options *cluster) {
    return (struct remote_settings){
        .key_path = cluster->key_path && *cluster->key_path ? cluster->key_path : NULL,
        .timeout_s = cluster->timeout_s,
        .wait_s = cluster->wait_s};
}

struct cluster_settings model_options_settings(const struct model_options *model,
                                               const struct cluster_options *cluster) {
    const size_t step_rows = min_size(model->n_batch, model->n_micro_batch);
    return (struct cluster_settings){
        .nodes = cluster_options_has_nodes(cluster) ? cluster->nodes : NULL,
        .remote = cluster_options_remote(cluster),
        .cpu = {.n_threads = model->n_threads > 0 ? (uint32_t)model->n_threads : 0,
                .cpus = cluster->cpus,
                .isa = getenv("SHOAL_ISA")},
        .devices = cluster->devices,
        .mode = cluster->mode,
        .group_size = cluster->group_size,
        .has_no_links = cluster->has_no_links,
        .remeasures = cluster->remeasures,
        .shares = cluster->shares.count ? cluster->shares.items : NULL,
        .n_shares = cluster->shares.count,
        .max_offloaded_layers = model->n_offloaded_layers,
        .n_context = (int32_t)flag_value_or(model->context, -1),
        .cache = cache_formats_from_flags(model->key_format, model->value_format),
        .keeps_all_positions = model->keeps_all_positions,
        .max_step_rows = (uint32_t)min_size(step_rows, MAX_STEP_ROWS),
        .n_sequences = 1,
        .recovers = true,
    };
}
