#include "master/cluster/explanation.h"

#include <stdio.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"

#define CLEARLY_FASTER 1.25
enum { MAX_NAMED = 4 };

static const char *type_name(uint32_t id) {
    return format_get(id)->name;
}

/* As in "the operations slice, convolve and delta net", with a name for each bit. */
static void append_set(const char *noun, uint64_t bits, const char *(*name_of)(uint32_t bit),
                       struct buffer *out) {
    const size_t count = (size_t)__builtin_popcountll(bits);
    buffer_printf(out, "the %s%s", noun, plural(count));
    for (size_t i = 0; i < count; i++, bits &= bits - 1)
        buffer_printf(out, "%s %s",
                      i == 0          ? ""
                      : i + 1 < count ? ","
                                      : " and",
                      name_of((uint32_t)__builtin_ctzll(bits)));
}

static bool lacks_something(const struct plan_node *node) {
    return node->lacking_features || node->lacking_formats;
}

static void append_lack(const struct plan_node *node, const struct device_info *device,
                        struct buffer *out) {
    buffer_printf(out, "%s %s: it lacks ", device->name,
                  node->n_units ? "can run only a part of the model" : "is left out");
    if (node->lacking_features)
        append_set("operation", node->lacking_features, feature_name, out);
    if (node->lacking_features && node->lacking_formats)
        buffer_append_text(out, ", and ");
    if (node->lacking_formats)
        append_set("type", node->lacking_formats, type_name, out);
    if (device->worker && !node->is_cpu && !node->n_units)
        buffer_append_text(out, "; rpc-server -d CPU would offer that machine's CPU");
}

/* Each sequence needs slots of recurrent state, however short the context. */
static bool fits_with_fewer_slots(struct plan plan, uint32_t n_context) {
    enum { SLOTS_OF_ONE_ANSWER = 4 }; /* as a server has them, in two sequences */
    if (plan.n_slots <= SLOTS_OF_ONE_ANSWER)
        return false;
    plan.n_slots = SLOTS_OF_ONE_ANSWER;
    plan.n_spare_pages = 1;
    return plan_largest_context(&plan, n_context, n_context) > 0;
}

bool explain_misfit(struct plan *plan, const struct candidate *candidates, uint32_t n_context,
                    struct error *err) {
    struct buffer text = {0};
    buffer_printf(&text,
                  "the model does not fit in memory with a context of %u tokens:", n_context);
    for (size_t i = 0; i < plan->n_nodes; i++) {
        const struct plan_node *node = &plan->nodes[i];
        if (!node->n_units && i == 0 && !plan->has_shares)
            buffer_printf(&text, "\n  %s offers %s, which does not make up the rest",
                          candidates[i].info.name, units_size(node->free_bytes).text);
        if (node->n_units)
            buffer_printf(&text, "\n  %s needs %s and offers %s", candidates[i].info.name,
                          units_size(plan_node_bytes(plan, node, n_context)).text,
                          units_size(node->free_bytes).text);
        if (lacks_something(node) && !candidates[i].is_out) {
            buffer_append_text(&text, "\n  ");
            append_lack(node, &candidates[i].info, &text);
        }
    }
    const uint32_t fitting = plan_largest_context(plan, n_context, n_context);
    if (fitting)
        buffer_printf(&text, "\n-c %u would fit", fitting);
    else if (fits_with_fewer_slots(*plan, n_context))
        buffer_append_text(
            &text, "\na smaller -np would fit: each answer at once takes its own recurrent state");
    else
        buffer_printf(&text, "\nno -c would fit: %s",
                      plan->has_shares ? "change -ts, or leave it out"
                                       : "add a node, or take a smaller file");
    error_set(err, "%s", buffer_text(&text));
    buffer_free(&text);
    return false;
}

bool explain_wrong_shares(const struct candidate *candidates, size_t count, size_t n_shares,
                          struct error *err) {
    struct buffer names = {0};
    size_t n_listed = 0;
    for (size_t i = 0; i < count; i++)
        if (candidates[i].is_listed)
            buffer_printf(&names, "%s%s", n_listed++ ? ", " : "", candidates[i].info.name);
    error_set(err, "-ts gives %zu share%s for %zu device%s; give one for each of %s", n_shares,
              plural(n_shares), n_listed, plural(n_listed), buffer_text(&names));
    buffer_free(&names);
    return false;
}

static void explain_lack(const struct plan_node *node, const struct device_info *device,
                         const struct observer *user) {
    struct buffer text = {0};
    append_lack(node, device, &text);
    observer_notice(user, "%s", buffer_text(&text));
    buffer_free(&text);
}

/* Whether there are nodes to have a unit, but none can run it. */
static bool is_beyond_all(const struct plan *plan, uint32_t unit) {
    size_t n_present = 0, n_allowed = 0;
    for (size_t i = 1; i < plan->n_nodes; i++) {
        n_present += !plan->nodes[i].is_excluded;
        n_allowed += !plan->nodes[i].is_excluded && plan_allows(plan, &plan->nodes[i], unit);
    }
    return n_present > 0 && n_allowed == 0;
}

static void explain_absence(const struct plan *plan, const struct plan_node *node, const char *name,
                            uint32_t n_context, const struct observer *user) {
    uint64_t layer_bytes = UINT64_MAX;
    for (uint32_t layer = 0; layer + 1 < plan->n_units; layer++)
        layer_bytes = min_size(layer_bytes, plan_bytes(plan, layer, 1, n_context));
    if (node->free_bytes < layer_bytes)
        observer_notice(user, "%s is left out: it offers %s, and one layer needs %s", name,
                        units_size(node->free_bytes).text, units_size(layer_bytes).text);
    else if (node->is_excluded)
        observer_notice(user, "%s is left out: it would not make the plan faster", name);
    else if (plan->has_shares && node->share == 0)
        observer_notice(user, "%s is left out: its share is 0", name);
    else
        observer_notice(user, "%s is left out: no layer is left for it", name);
}

void explain_plan(const struct plan *plan, const struct candidate *candidates,
                  const struct cluster_settings *settings, const struct model_info *model,
                  uint32_t n_context) {
    const struct observer user = cluster_user(settings);
    const uint32_t n_kept = plan->nodes[0].n_units, trained = model->trained_context;
    if (settings->n_context < 0 && n_context < trained)
        observer_notice(&user, "the context is %u tokens, as the trained %u do not fit in %s%s",
                        n_context, trained,
                        plan->was_chosen ? "the fastest plan's memory" : "memory",
                        settings->leaves_room ? " with room for other models" : "");
    if (n_context > model->longest_sequence)
        observer_notice(&user, "the model was trained on %u tokens of context, %s",
                        model->longest_sequence,
                        settings->extrapolates ? "and may fail past them"
                                               : "so no one request can take more of this one");
    const uint32_t n_wanted_slots = cluster_slots(model, settings->n_sequences);
    if (plan->n_slots < n_wanted_slots)
        observer_notice(&user,
                        "there is room for %u slots of recurrent state, not %u, so a chat may have "
                        "to compute its history again",
                        plan->n_slots, n_wanted_slots);
    const bool has_workers = settings->nodes || settings->supposed.count;
    if (plan->n_nodes > 1 && settings->mode != SPLIT_AUTO &&
        n_kept > plan->n_units - min_size(plan->max_offloaded, plan->n_units))
        observer_notice(
            &user, "the %s cannot %s the whole model, so the %s takes %u of its %u layers",
            has_workers ? "workers" : "GPUs", is_beyond_all(plan, n_kept - 1) ? "run" : "hold",
            has_workers ? "master" : "CPU", (uint32_t)min_size(n_kept, plan->n_units - 1),
            plan->n_units - 1);
    for (size_t i = 1; i < plan->n_nodes; i++) {
        const struct plan_node *node = &plan->nodes[i];
        if (node->is_master && candidates[i].is_listed && n_kept && settings->mode == SPLIT_TENSOR)
            observer_notice(&user,
                            "local keeps whole layers, so it has no part in the tensor split");
        const bool is_unasked = node->is_master && (n_kept || settings->mode == SPLIT_AUTO);
        if (!candidates[i].is_listed || candidates[i].is_out)
            continue;
        if (lacks_something(node) && !(plan->has_shares && node->share == 0))
            explain_lack(node, &candidates[i].info, &user);
        else if (!node->n_units && !is_unasked)
            explain_absence(plan, node, candidates[i].info.name, n_context, &user);
    }
}

void explain_fewer_answers(const struct cluster_settings *settings, uint32_t n_sequences) {
    if (n_sequences == settings->n_sequences)
        return;
    const struct observer user = cluster_user(settings);
    const uint32_t n_answers = n_sequences / settings->sequences_each;
    observer_notice(&user,
                    "the server computes %u answer%s at once (-np), as the recurrent state of %u "
                    "does not fit in %s",
                    n_answers, plural(n_answers), settings->n_sequences / settings->sequences_each,
                    settings->mode == SPLIT_AUTO ? "the fastest plan's memory" : "memory");
}

void explain_faster_plan(struct plan *plan, const struct candidate *candidates, uint32_t n_context,
                         struct error *line) {
    const struct prediction now = plan_predict(plan);
    if (!plan_choose(plan, n_context))
        return;
    const struct prediction best = plan_predict(plan);
    if (best.seconds * CLEARLY_FASTER > now.seconds)
        return;
    struct buffer names = {0};
    size_t n_used = 0;
    for (size_t i = 0; i < plan->n_nodes; i++)
        if (plan->nodes[i].n_units && n_used++ < MAX_NAMED)
            buffer_printf(&names, "%s%s", names.size ? ", " : "", candidates[i].info.name);
    if (n_used > MAX_NAMED)
        buffer_printf(&names, " and %zu more", n_used - MAX_NAMED);
    char groups[48];
    snprintf(groups, sizeof groups, "tensor groups of %u over", plan->group_size);
    error_set(line, "-sm auto would be about %.1f times as fast, with %s %s",
              now.seconds / best.seconds,
              n_used == 1                  ? "all of it on"
              : plan->group_size           ? groups
              : plan->mode == SPLIT_TENSOR ? "a tensor split over"
                                           : "a layer split over",
              buffer_text(&names));
    buffer_free(&names);
}

struct error explain_bottleneck(const struct cluster *cluster, struct bottleneck bottleneck) {
    size_t count;
    const struct candidate *candidates = cluster_candidates(cluster, &count);
    const char *name = candidates[bottleneck.node].info.name;
    struct error line;
    switch (bottleneck.kind) {
    case BOTTLENECK_NODE:
        error_set(&line, "computing, most of all on %s", name);
        break;
    case BOTTLENECK_SUMS:
        error_set(&line, "the sums on the links of %s's group", name);
        break;
    case BOTTLENECK_HAND_OFF:
        error_set(&line, "the link from %s to %s", name, candidates[bottleneck.peer].info.name);
        break;
    case BOTTLENECK_MASTER_LINK:
        error_set(&line, "the master's link");
        break;
    default:
        error_set(&line, "making the drafts");
    }
    return line;
}
