#include "master/server/http/metrics.h"

#include <string.h>

#include "kernels/numbers.h"
#include "master/server/request/fields.h"
#include "master/server/service/service.h"

static void append_head(struct buffer *out, const char *name, const char *help) {
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                  strstr(name, "_total") ? "counter" : "gauge");
}

static void append_labelled(struct buffer *out, const char *name, const char *label,
                            const char *text, double value) {
    buffer_printf(out, "%s{%s=\"", name, label);
    for (; *text; text++)
        buffer_printf(out, "%s%c", strchr("\\\"\n", *text) ? "\\" : "",
                      *text == '\n' ? 'n' : *text);
    buffer_printf(out, "\"} %.15g\n", value);
}

/* Those that llama-server has keep its names, for the dashboards that exist. */
static void append_totals(struct buffer *out, const struct tally *t) {
    const double n_prompt = (double)t->n_prompt_tokens, n_generated = (double)t->n_generated_tokens;
    const double n_accepted = (double)t->n_accepted_tokens;
    const struct {
        const char *name, *help;
        double value;
    } rows[] = {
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
        {"shoal_recoveries_total", "Pauses for a new plan.", (double)t->n_recoveries},
        {"shoal_ready", "1 unless it is loading, recovering or stopping.", t->phase == PHASE_READY},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        append_head(out, rows[i].name, rows[i].help);
        buffer_printf(out, "%s %.15g\n", rows[i].name, rows[i].value);
    }
    static const char *const outcomes[] = {"completed", "failed", "abandoned", "refused"};
    append_head(out, "shoal_requests_total", "Valid requests for the model, by how they ended.");
    for (size_t i = 0; i < N_OUTCOMES; i++)
        append_labelled(out, "shoal_requests_total", "outcome", outcomes[i],
                        (double)t->n_requests[i]);
}

static void append_nodes(struct buffer *out, const json_t *nodes) {
    static const struct {
        const char *name, *help, *key;
        double scale;
    } rows[] = {
        {"shoal_node_up", "0 while the node is lost.", NULL, 0},
        {"shoal_node_busy_ratio", "The share of the last seconds that it computed.",
         "busy_fraction", 1},
        {"shoal_node_resident_bytes", "Its process's resident memory.", "rss_bytes", 1},
        {"shoal_node_round_trip_seconds", "Its latest ping.", "round_trip_ms", 1e-3},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        append_head(out, rows[i].name, rows[i].help);
        for (size_t j = 0; j < json_array_size(nodes); j++) {
            const json_t *node = json_array_get(nodes, j);
            const json_t *value = rows[i].key ? field(node, rows[i].key) : NULL;
            if (value || !rows[i].key)
                append_labelled(out, rows[i].name, "node", json_string_value(field(node, "name")),
                                value ? json_number_value(value) * rows[i].scale
                                      : !field_is(node, "state", "lost"));
        }
    }
}

void handle_metrics(struct call *call) {
    struct monitor *monitor = service_monitor(call->service);
    const struct tally tally = monitor_tally(monitor);
    json_t *report = monitor_report(monitor);
    append_totals(&call->content, &tally);
    append_nodes(&call->content, field(report, "nodes"));
    json_decref(report);
    call->status = HTTP_OK;
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
}
