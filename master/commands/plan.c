/* shoal plan: who would hold what, and how fast that should be, without loading anything. */
#include <stdio.h>
#include <string.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/cluster/explanation.h"
#include "master/commands/command.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/model_flags.h"
#include "master/commands/shared/plan_text.h"
#include "master/commands/shared/runtime.h"
#include "master/commands/shared/serving_flags.h"
#include "master/server/json_build.h"
#include "master/terminal/json_output.h"

enum { MAX_SUPPOSED = 128 };
enum { FOR_SERVE, FOR_RUN };

struct options {
    struct model_options model;
    struct cluster_options cluster;
    struct serving_options serving;
    struct draft_options drafts;
    uint32_t purpose, n_supposed;
    double supposed_mbit, supposed_round_trip_ms, supposed_hit_rate;
    bool as_json;
};

static const struct flag rows[] = {
    {"--for", "serve|run", "the command to plan for; a server needs room for several requests",
     FLAG_CHOICE(struct options, purpose), .initial = "serve"},
    {"--json", NULL, "print JSON", FLAG_SWITCH(struct options, as_json)},
    {"--suppose", "N",
     "add N imagined workers, each like the last listed node or else this machine",
     FLAG_UINT(struct options, n_supposed, 0, MAX_SUPPOSED)},
    {"--suppose-mbit", "RATE", "their links' rate, in Mbit/s",
     FLAG_DOUBLE(struct options, supposed_mbit, 0.01, 1e7), .initial = "1000"},
    {"--suppose-ms", "TIME", "their links' round trip, in milliseconds",
     FLAG_DOUBLE(struct options, supposed_round_trip_ms, 0, 1e4), .initial = "0.3"},
    {"--suppose-hits", "RATE",
     "the share of a draft model's or nextn head's guesses that are right",
     FLAG_DOUBLE(struct options, supposed_hit_rate, 0.01, 0.99), .initial = "0.75"},
    {0},
};

static bool check(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    return model_options_check(&options->model, &options->cluster, err) &&
           draft_options_check(&options->drafts, err);
}

/* The master is among the candidates twice, unless it is alone. */
static const struct candidate *shown_candidates(const struct cluster *cluster, size_t *count) {
    const struct candidate *all = cluster_candidates(cluster, count);
    const bool skips_first = *count > 1;
    *count -= skips_first;
    return all + skips_first;
}

static void append_candidate(const struct candidate *candidate, int name_width,
                             struct buffer *out) {
    const struct profile *profile = &candidate->profile;
    const struct backend_info *hardware = &candidate->info.hardware;
    buffer_printf(out, "  %-*s  %9s ", name_width, candidate->info.name,
                  units_size(hardware->free_bytes).text);
    if (profile->speed.read_bytes_per_s > 0)
        buffer_printf(out, "%10.1f %8.0f ", profile->speed.read_bytes_per_s / 1e9,
                      profile->speed.multiplies_per_s / 1e9);
    else
        buffer_printf(out, "%10s %8s ", "?", "?");
    if (profile->link.bytes_per_s > 0)
        buffer_printf(out, "%8.2f ms %8.0f  ", profile->link.round_trip_s * 1e3,
                      profile->link.bytes_per_s * 8 / 1e6);
    else
        buffer_printf(out, "%11s %8s  ", "", "");
    plan_text_device(hardware->description, hardware->n_threads, out);
    if (candidate_has_learnt(candidate))
        buffer_append_text(out, ", speed from earlier runs");
    if (profile->speed.contention > 0)
        buffer_printf(out, ", %.0f%% taken by other programs", 100 * profile->speed.contention);
    buffer_append_text(out, "\n");
}

static void append_rate(const struct cluster *cluster, const char *what, int count,
                        struct rate rate, struct buffer *out) {
    buffer_printf(out, "  %4d %-26s %9.1f t/s", count, what, rate.tokens_per_s);
    if (rate.link_share > 0)
        buffer_printf(out, ", with the master's link %.0f%% busy", 100 * rate.link_share);
    if (cluster_n_nodes(cluster) > 1 || rate.link_share > 0)
        buffer_printf(out, "; limited by %s", explain_bottleneck(cluster, rate.bottleneck).message);
    buffer_append_text(out, "\n");
}

static bool generates(const struct cluster *cluster) {
    return !model_info(cluster_model(cluster))->is_encoder;
}

static bool print_text(const struct runtime *runtime, struct error *err) {
    const struct cluster *cluster = runtime->cluster;
    const struct forecast *forecast = cluster_forecast(cluster);
    struct buffer out = {0};
    size_t count, name_width = strlen("node");
    const struct candidate *candidates = shown_candidates(cluster, &count);
    for (size_t i = 0; i < count; i++)
        name_width = max_size(name_width, strlen(candidates[i].info.name));
    buffer_printf(&out, "nodes\n  %-*s  %9s %10s %8s %11s %8s  device\n", (int)name_width, "node",
                  "memory", "read GB/s", "GMAC/s", "round trip", "Mbit/s");
    for (size_t i = 0; i < count; i++)
        append_candidate(&candidates[i], (int)name_width, &out);
    buffer_append_text(&out, "\n");
    plan_text_holdings(cluster, &out);
    drafts_describe(&runtime->drafts, cluster, &out);
    buffer_append_text(&out, "\npredicted\n");
    const struct prediction *prediction = &forecast->prediction;
    char drafted[32];
    snprintf(drafted, sizeof drafted, "if %.0f%% of drafts are right", 100 * forecast->hit_rate);
    append_rate(cluster, "tokens of prompt", USUAL_PROMPT, prediction->prompt, &out);
    if (generates(cluster)) {
        append_rate(cluster, "tokens of prompt", LONG_PROMPT, forecast->long_prompt, &out);
        append_rate(cluster, "generated tokens", USUAL_ANSWER, prediction->answer, &out);
        if (forecast->hit_rate > 0)
            append_rate(cluster, drafted, USUAL_ANSWER, prediction->drafted, &out);
        append_rate(cluster, "sequences at once, in all", USUAL_SEQUENCES, prediction->sequences,
                    &out);
    }
    if (*forecast->advice.message)
        buffer_printf(&out, "\n%s\n", forecast->advice.message);
    fputs(buffer_text(&out), stdout);
    const bool ok = !out.failed || fail_no_memory(err);
    buffer_free(&out);
    return ok;
}

static json_t *positive(double number) {
    return number > 0 ? json_real(number) : json_null();
}

static json_t *make_range(struct range range) {
    return json_pack("{si si}", "first", (int)range.first, "count", (int)range.count);
}

static json_t *make_share(const struct cluster_node *node, const struct model_info *model) {
    const struct share *share = &node->share;
    json_t *recurrent_heads = model->axis_sizes[AXIS_RECURRENT_HEADS]
                                  ? make_range(share_part(share, model, AXIS_RECURRENT_HEADS))
                                  : json_null();
    return json_pack("{si so so so so so so sI sI sI}", "stage", (int)node->stage, "queries",
                     share->queries.count ? make_range(share->queries) : json_null(), "layers",
                     make_range(share->layers), "kv_heads",
                     make_range(share_part(share, model, AXIS_KV_HEADS)), "recurrent_heads",
                     recurrent_heads, "ffn", make_range(share_part(share, model, AXIS_FFN)),
                     "vocabulary", make_range(share_part(share, model, AXIS_VOCABULARY)),
                     "weight_bytes", (json_int_t)node->weight_bytes, "kv_bytes",
                     (json_int_t)node->cache_bytes, "work_bytes", (json_int_t)node->work_bytes);
}

static json_t *find_share(const struct cluster *cluster, const struct candidate *candidate) {
    const struct cluster_node *node = cluster_find_node(cluster, candidate);
    return node ? make_share(node, model_info(cluster_model(cluster))) : json_null();
}

static json_t *make_node(const struct cluster *cluster, const struct candidate *candidate) {
    const struct backend_info *hardware = &candidate->info.hardware;
    const struct profile *profile = &candidate->profile;
    return json_pack(
        "{so so si sI so so sb so so so so}", "name", json_build_text(candidate->info.name),
        "device", json_build_text(hardware->description), "n_threads", (int)hardware->n_threads,
        "free_bytes", (json_int_t)min_size(hardware->free_bytes, INT64_MAX), "read_bytes_per_s",
        positive(profile->speed.read_bytes_per_s), "multiplies_per_s",
        positive(profile->speed.multiplies_per_s), "is_learnt", candidate_has_learnt(candidate),
        "contention",
        profile->speed.read_bytes_per_s > 0 ? json_real(profile->speed.contention) : json_null(),
        "round_trip_s", positive(profile->link.round_trip_s), "link_bytes_per_s",
        positive(profile->link.bytes_per_s), "share", find_share(cluster, candidate));
}

static json_t *make_bottleneck(const struct cluster *cluster, struct bottleneck bottleneck) {
    size_t count;
    const struct candidate *candidates = cluster_candidates(cluster, &count);
    const bool has_peer = bottleneck.kind == BOTTLENECK_HAND_OFF;
    return json_pack("{ss so so sf so}", "kind", bottleneck_kind_name(bottleneck.kind), "node",
                     json_build_text(candidates[bottleneck.node].info.name), "peer",
                     json_build_text(has_peer ? candidates[bottleneck.peer].info.name : NULL),
                     "fraction", bottleneck.share, "text",
                     json_build_text(explain_bottleneck(cluster, bottleneck).message));
}

static json_t *make_rate(const struct cluster *cluster, struct rate rate, bool applies) {
    return applies
               ? json_pack("{sf sf so}", "ts", rate.tokens_per_s, "master_link_fraction",
                           rate.link_share, "bottleneck", make_bottleneck(cluster, rate.bottleneck))
               : json_null();
}

static json_t *make_predictions(const struct cluster *cluster) {
    const struct forecast *forecast = cluster_forecast(cluster);
    const struct prediction *prediction = &forecast->prediction;
    return json_pack("{so so so so so}", "pp512", make_rate(cluster, prediction->prompt, true),
                     "pp2048", make_rate(cluster, forecast->long_prompt, generates(cluster)),
                     "tg128", make_rate(cluster, prediction->answer, generates(cluster)),
                     "tg128_drafts",
                     make_rate(cluster, prediction->drafted, forecast->hit_rate > 0), "tg128x16",
                     make_rate(cluster, prediction->sequences, generates(cluster)));
}

/* The number of nodes in each stage. */
static json_t *make_groups(const struct cluster *cluster) {
    json_t *sizes = json_array();
    for (size_t first = 0, end = 1; first < cluster_n_nodes(cluster); end++)
        if (end == cluster_n_nodes(cluster) ||
            cluster_node(cluster, end)->stage != cluster_node(cluster, first)->stage) {
            sizes = json_build_append(sizes, json_integer((json_int_t)(end - first)));
            first = end;
        }
    return sizes;
}

static json_t *make_draft(const struct cluster *cluster) {
    if (!cluster)
        return json_null();
    const struct cluster_node *node = cluster_node(cluster, 0);
    return json_pack("{ss si so}", "node", node->device->name, "n_ctx",
                     (int)cluster_context(cluster), "share",
                     make_share(node, model_info(cluster_model(cluster))));
}

static bool print_json(const struct runtime *runtime, const struct serving_options *serving,
                       struct error *err) {
    const struct cluster *cluster = runtime->cluster;
    const struct forecast *forecast = cluster_forecast(cluster);
    size_t count;
    const struct candidate *candidates = shown_candidates(cluster, &count);
    json_t *nodes = json_array();
    for (size_t i = 0; i < count; i++)
        nodes = json_build_append(nodes, make_node(cluster, &candidates[i]));
    const uint32_t n_slots = cluster_limits(cluster)->n_slots;
    return json_output_print(
        json_pack("{ss so si si so so so sI so so}", "split_mode", split_mode_name(forecast->mode),
                  "groups", make_groups(cluster), "n_ctx", (int)cluster_context(cluster),
                  "n_parallel", (int)max_size(serving_planned_parallel(serving, cluster), 1),
                  "n_recurrent_slots", n_slots ? json_integer(n_slots) : json_null(), "nodes",
                  nodes, "draft", make_draft(runtime->drafts.cluster), "nextn_bytes",
                  (json_int_t)cluster_nextn_bytes(cluster), "predicted", make_predictions(cluster),
                  "advice",
                  json_build_text(*forecast->advice.message ? forecast->advice.message : NULL)),
        err);
}

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct cluster_settings settings = model_options_settings(&options->model, &options->cluster);
    settings.speed_use = SPEEDS_TO_PREDICT;
    settings.recovers = false;
    settings.draft_hit_rate = options->supposed_hit_rate;
    settings.supposed = (struct supposed_workers){
        options->n_supposed,
        {options->supposed_round_trip_ms / 1e3, options->supposed_mbit * 1e6 / 8}};
    struct model_file file = {.is_preview = true};
    const bool is_open =
        model_file_open(&file, options->model.path, options->model.repository, err);
    struct runtime runtime = {.drafts = {.file.is_preview = true, .offered_nextn = file.nextn}};
    enum pooling pooling;
    const bool ok =
        is_open &&
        (options->purpose == FOR_RUN
             ? model_check_predicts(file.model, err)
             : serving_options_apply(&options->serving, file.model, &pooling, &settings, err)) &&
        drafts_plan(&runtime.drafts, &options->drafts, file.model, &settings, err) &&
        runtime_plan(&runtime, file.model, &settings, err) &&
        (options->as_json ? print_json(&runtime, &options->serving, err)
                          : print_text(&runtime, err));
    runtime_stop(&runtime);
    model_file_close(&file);
    return ok;
}

const struct command plan_command = {
    .name = "plan",
    .summary = "show who would hold what, and the predicted speed",
    .usage = {"shoal plan", "(-m FILE | -hf REPO) [options]",
              "Lists each node's memory, speed and link, the part of the model that it would get "
              "from `shoal serve`, "
              "and the predicted tokens a second. It loads no weights, and with -hf it downloads "
              "only the files' headers.",
              (const struct flag_group[]){
                  {"As for `shoal serve`", serving_flags, offsetof(struct options, serving)},
                  {NULL, pooling_flags, offsetof(struct options, serving.pooling)},
                  {"Model", model_flags, offsetof(struct options, model)},
                  {"Drafts", draft_flags, offsetof(struct options, drafts)},
                  {"Cluster", cluster_flags, offsetof(struct options, cluster)},
                  {"Plan", rows, 0},
                  {0}},
              "shoal plan -m model.gguf --rpc local,192.168.1.20 -sm auto\n"
              "shoal plan -m model.gguf --suppose 4 --suppose-mbit 10000 -sm tensor\n"
              "shoal plan -hf OWNER/NAME-GGUF:Q4_K_M --suppose 8"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
