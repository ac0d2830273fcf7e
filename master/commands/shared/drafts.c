#include "master/commands/shared/drafts.h"

#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/drafters/lookup.h"
#include "master/drafters/second_model.h"
#include "master/terminal/interrupt.h"

enum { USUAL_CONTEXT = 16384 };

/* It is planned first, so a context of whatever fits would leave the target nothing. */
static int32_t context_for(const struct draft_options *options, const struct model *target,
                           const struct cluster_settings *settings) {
    if (options->n_context)
        return (int32_t)options->n_context;
    return settings->n_context > 0
               ? settings->n_context
               : (int32_t)min_size(model_info(target)->trained_context, USUAL_CONTEXT);
}

/* It stays with the master, since every guess would otherwise wait for a round trip. */
static bool plan_model(struct drafts *drafts, const struct draft_options *options,
                       const struct model *target, const struct cluster_settings *settings,
                       struct error *err) {
    if (!model_file_open(&drafts->file, options->path, options->repository, err))
        return false;
    if (!second_model_check(drafts->file.model, target, err))
        return fail_within(err, "%s", gguf_path(drafts->file.gguf));
    struct cluster_settings own = {.remote.interrupted = interrupt_catch(),
                                   .cpu = settings->cpu,
                                   .devices = "none",
                                   .max_offloaded_layers = -1,
                                   .n_context = context_for(options, target, settings),
                                   .cache_format = FORMAT_F16,
                                   .max_step_rows = settings->max_step_rows,
                                   .max_step_outputs = 1 + SECOND_MODEL_LOOKAHEAD,
                                   .n_sequences = settings->n_sequences};
    if (options->n_threads > 0)
        own.cpu.n_threads = (uint32_t)options->n_threads;
    drafts->cluster = cluster_new(drafts->file.model, &own, err);
    return drafts->cluster != NULL;
}

bool drafts_plan(struct drafts *drafts, const struct draft_options *options,
                 const struct model *target, struct cluster_settings *settings, struct error *err) {
    drafts->settings =
        (struct draft_settings){.max_drafts = options->max_drafts,
                                .allows_inexact = draft_options_are_explicit(options),
                                .ignores_cost = options->ignores_cost};
    if (draft_options_use(options, DRAFT_LOOKUP))
        drafts->settings.drafters[drafts->settings.n_drafters++] = lookup_drafter();
    if (draft_options_use(options, DRAFT_MODEL) &&
        !plan_model(drafts, options, target, settings, err))
        return fail_within(err, "the draft model");
    settings->neighbour = drafts->cluster;
    if (drafts->settings.n_drafters || drafts->cluster)
        settings->n_draft_outputs = options->max_drafts;
    return true;
}

bool drafts_load(struct drafts *drafts, struct observer user, struct error *err) {
    if (!drafts->cluster)
        return true;
    struct drafter *drafter = cluster_load(drafts->cluster, err)
                                  ? second_model_drafter(drafts->cluster, user, err)
                                  : NULL;
    if (!drafter)
        return fail_within(err, "the draft model");
    drafts->settings.drafters[drafts->settings.n_drafters++] = drafter;
    return true;
}

void drafts_clear(struct drafts *drafts) {
    for (size_t i = 0; i < drafts->settings.n_drafters; i++)
        drafter_free(drafts->settings.drafters[i]);
    cluster_free(drafts->cluster);
    model_file_close(&drafts->file);
    *drafts = (struct drafts){0};
}

void drafts_describe(const struct drafts *drafts, struct buffer *out) {
    if (!drafts->cluster)
        return;
    const struct cluster_node *node = cluster_node(drafts->cluster, 0);
    buffer_printf(out, "  the draft model is on %s, with %s of weights and %s for %u tokens\n",
                  node->device->name, units_size(node->weight_bytes).text,
                  units_size(node->cache_bytes).text, cluster_context(drafts->cluster));
}
