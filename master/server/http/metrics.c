#include "master/server/http/metrics.h"

#include <stdio.h>
#include <string.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"
#include "master/server/http/model_choice.h"
#include "master/server/http/reply_counts.h"
#include "master/server/models/catalogue.h"
#include "master/server/request/fields.h"

/* One model's state at one moment. */
struct reading {
    char model[sizeof((struct model_summary){0}).name]; /* empty unless it is to be a label */
    struct tally tally;
    json_t *report;
};

struct figure {
    const char *name, *help;
    double value;
};

static void append_head(struct buffer *out, const char *name, const char *help) {
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                  strstr(name, "_total") ? "counter" : "gauge");
}

/* The labels are names and values in turn, up to a NULL. One with an empty value is left out. */
static void append_sample(struct buffer *out, const char *name, const char *const *labels,
                          double value) {
    size_t n_shown = 0;
    buffer_append_text(out, name);
    for (; *labels; labels += 2) {
        if (!labels[1] || !*labels[1])
            continue;
        struct buffer text = {0};
        utf8_append_valid(&text, labels[1], strlen(labels[1]));
        buffer_printf(out, "%c%s=\"", n_shown++ ? ',' : '{', labels[0]);
        for (const char *at = buffer_text(&text); *at; at++)
            buffer_printf(out, "%s%c", strchr("\\\"\n", *at) ? "\\" : "", *at == '\n' ? 'n' : *at);
        buffer_append_text(out, "\"");
        buffer_free(&text);
    }
    buffer_printf(out, "%s %.15g\n", n_shown ? "}" : "", value);
}

/* Past the last, it has no name. Those that llama-server has keep its names, for the dashboards
 * that exist. */
static struct figure figure_of(const struct tally *t, size_t index) {
    const double n_prompt = (double)t->n_prompt_tokens, n_generated = (double)t->n_generated_tokens;
    const double n_accepted = (double)t->n_accepted_tokens;
    const struct figure rows[] = {
        {"llamacpp:prompt_tokens_total", "Prompt tokens that were computed.", n_prompt},
        {"llamacpp:prompt_seconds_total", "Time that sequences spent on prompts.",
         t->prompt_seconds},
        {"llamacpp:tokens_predicted_total", "Tokens that were generated.", n_generated},
        {"llamacpp:tokens_predicted_seconds_total", "Time that sequences spent generating.",
         t->generation_seconds},
        {"llamacpp:prompt_tokens_seconds", "A sequence's mean prompt speed, in tokens a second.",
         t->prompt_seconds > 0 ? n_prompt / t->prompt_seconds : 0},
        {"llamacpp:predicted_tokens_seconds", "A sequence's mean generation speed, likewise.",
         t->generation_seconds > 0 ? n_generated / t->generation_seconds : 0},
        {"llamacpp:requests_processing", "Sequences under way.", (double)t->n_running},
        {"llamacpp:requests_deferred", "Requests in the queue.", (double)t->n_queued},
        {"llamacpp:spec_decode_num_draft_tokens_total", "Drafted tokens that were run.",
         (double)t->n_drafted_tokens},
        {"llamacpp:spec_decode_num_accepted_tokens_total", "Those of them that were right.",
         n_accepted},
        {"shoal_tokens_per_pass", "The mean gain from drafts: 1 without any.",
         n_generated > n_accepted ? n_generated / (n_generated - n_accepted) : 1},
        {"shoal_cached_tokens_total", "Prompt tokens that came from the cache.",
         (double)t->n_cached_tokens},
        {"shoal_restored_tokens_total", "Tokens whose state came from the store of saved state.",
         (double)t->n_restored_tokens},
        {"shoal_store_bytes", "What that store holds in memory, for all models together.",
         (double)t->store.memory_bytes},
        {"shoal_store_folder_bytes", "What it holds in its folder, likewise.",
         (double)t->store.folder_bytes},
        {"shoal_kv_pool_tokens", "The size of the KV pool.", (double)t->pool.n_pages * PAGE_TOKENS},
        {"shoal_kv_running_tokens", "What running requests hold of it, in whole pages.",
         (double)t->pool.n_running * PAGE_TOKENS},
        {"shoal_kv_held_tokens", "That, and what is kept for later requests.",
         (double)t->pool.n_held * PAGE_TOKENS},
        {"llamacpp:kv_cache_usage_ratio", "The share of the pool that running requests hold.",
         t->pool.n_pages ? (double)t->pool.n_running / (double)t->pool.n_pages : 0},
        {"shoal_recoveries_total", "Pauses for a new plan.", (double)t->n_recoveries},
        {"shoal_ready", "1 while the model is loaded, and neither recovering nor stopping.",
         t->phase == PHASE_READY},
    };
    return index < COUNT_OF(rows) ? rows[index] : (struct figure){0};
}

static void append_totals(struct buffer *out, const struct reading *readings, size_t count) {
    struct figure kind;
    for (size_t i = 0; (kind = figure_of(&(struct tally){0}, i)).name; i++) {
        append_head(out, kind.name, kind.help);
        for (size_t k = 0; k < count; k++)
            append_sample(out, kind.name, (const char *[]){"model", readings[k].model, NULL},
                          figure_of(&readings[k].tally, i).value);
    }
    append_head(out, "shoal_requests_total", "Valid requests for the model, by how they ended.");
    for (size_t k = 0; k < count; k++)
        for (enum outcome outcome = 0; outcome < N_OUTCOMES; outcome++)
            append_sample(out, "shoal_requests_total",
                          (const char *[]){"model", readings[k].model, "outcome",
                                           outcome_name(outcome), NULL},
                          (double)readings[k].tally.n_requests[outcome]);
}

static void append_nodes(struct buffer *out, const struct reading *readings, size_t count) {
    static const struct {
        const char *name, *help, *key;
        double scale;
    } rows[] = {
        {"shoal_node_up", "0 while the node is lost or missing.", NULL, 0},
        {"shoal_node_busy_ratio", "The share of the last seconds that it computed.",
         "busy_fraction", 1},
        {"shoal_node_resident_bytes", "Its process's resident memory.", "rss_bytes", 1},
        {"shoal_node_round_trip_seconds", "Its latest ping.", "round_trip_ms", 1e-3},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        append_head(out, rows[i].name, rows[i].help);
        for (size_t k = 0; k < count; k++) {
            const json_t *nodes = field(readings[k].report, "nodes");
            for (size_t j = 0; j < json_array_size(nodes); j++) {
                const json_t *node = json_array_get(nodes, j);
                const json_t *value = rows[i].key ? field(node, rows[i].key) : NULL;
                const char *labels[] = {"model", readings[k].model, "node",
                                        json_string_value(field(node, "name")), NULL};
                if (value || !rows[i].key)
                    append_sample(out, rows[i].name, labels,
                                  value ? json_number_value(value) * rows[i].scale
                                        : !field_is(node, "state", "lost") &&
                                              !field_is(node, "state", "missing"));
            }
        }
    }
}

/* With `only`, those of that model. */
static void append_replies(struct buffer *out, struct reply_counts *counts, const char *only) {
    struct buffer rows = {0};
    reply_counts_copy(counts, &rows);
    append_head(out, "shoal_http_replies_total", "Replies by their route and status.");
    for (size_t i = 0; i < BUFFER_COUNT(&rows, struct reply_count); i++) {
        const struct reply_count *row = BUFFER_ITEMS(&rows, struct reply_count) + i;
        char status[16];
        snprintf(status, sizeof status, "%u", row->status);
        const char *labels[] = {"model",  only ? NULL : row->model,
                                "route",  *row->route ? row->route : "unknown",
                                "status", status,
                                NULL};
        if (!only || row->model == only)
            append_sample(out, "shoal_http_replies_total", labels, (double)row->count);
    }
    buffer_free(&rows);
}

static void add_reading(struct buffer *readings, struct service *service, const char *label) {
    struct reading *reading = buffer_extend(readings, sizeof *reading);
    if (!reading)
        return;
    *reading =
        (struct reading){.tally = service ? monitor_tally(service_monitor(service))
                                          : (struct tally){.phase = PHASE_LOADING},
                         .report = service ? monitor_report(service_monitor(service)) : NULL};
    snprintf(reading->model, sizeof reading->model, "%s", label);
}

/* One model's have no label, as in llama-server. Of several, it shows those that have been used. */
static bool take_readings(struct call *call, struct buffer *readings) {
    struct model_summary model;
    size_t cursor = 0;
    if (catalogue_is_pinned(call->catalogue)) {
        add_reading(readings,
                    catalogue_next(call->catalogue, &cursor, &model) ? model.service : NULL, "");
    } else if (call->query.model) {
        if (!model_choose(call))
            return false;
        add_reading(readings, call->service, "");
    } else {
        while (catalogue_next(call->catalogue, &cursor, &model))
            if (model.used_at > 0)
                add_reading(readings, model.service, model.name);
    }
    return true;
}

void handle_metrics(struct call *call) {
    struct buffer taken = {0};
    if (!take_readings(call, &taken))
        return;
    const struct reading *readings = BUFFER_ITEMS(&taken, struct reading);
    const size_t count = BUFFER_COUNT(&taken, struct reading);
    append_totals(&call->content, readings, count);
    append_nodes(&call->content, readings, count);
    append_replies(&call->content, call->reply_counts, call->model_name);
    for (size_t i = 0; i < count; i++)
        json_decref(readings[i].report);
    call->status = taken.failed ? 0 : HTTP_OK;
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    buffer_free(&taken);
}
