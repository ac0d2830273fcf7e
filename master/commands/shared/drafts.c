#include "master/commands/shared/drafts.h"

#include <string.h>

#include "engine/arch/load.h"
#include "engine/arch/nextn.h"
#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/commands/shared/nextn_search.h"
#include "master/drafters/lookup.h"
#include "master/drafters/nextn_head.h"
#include "master/drafters/second_model.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/terminal.h"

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
    drafts->file.model = model_new(drafts->file.gguf, err);
    if (!drafts->file.model)
        return false;
    if (!model_check_predicts(drafts->file.model, err) ||
        !second_model_check(drafts->file.model, target, err))
        return fail_within(err, "%s", gguf_path(drafts->file.gguf));
    const volatile sig_atomic_t *interrupted = settings->remote.interrupted;
    struct cluster_settings own = {.remote.interrupted =
                                       interrupted ? interrupted : interrupt_catch(),
                                   .cpu = settings->cpu,
                                   .devices = "none",
                                   .max_offloaded_layers = -1,
                                   .n_context = context_for(options, target, settings),
                                   .cache = CACHE_OF(FORMAT_F16),
                                   .max_step_rows = settings->max_step_rows,
                                   .max_step_outputs = 1 + SECOND_MODEL_LOOKAHEAD,
                                   .n_sequences = settings->n_sequences,
                                   .remote.siblings = settings->remote.siblings,
                                   .makes_do = true};
    if (options->n_threads > 0)
        own.cpu.n_threads = (uint32_t)options->n_threads;
    drafts->cluster = cluster_new(drafts->file.model, &own, err);
    return drafts->cluster != NULL;
}

#define NEXTN_HEAD "the nextn head"

/* The file that -md or -hfd names. */
static bool take_file(struct drafts *drafts, const struct draft_options *options,
                      struct model *target, const struct cluster_settings *settings,
                      struct error *err) {
    const bool is_nextn = options->types & DRAFT_NEXTN ||
                          (options->repository && strstr(options->repository, ":mtp-"));
    drafts->file.interrupted = settings->remote.interrupted;
    if (!model_file_open_gguf(&drafts->file, options->path, options->repository, is_nextn, err))
        return fail_within(err, "%s", is_nextn ? NEXTN_HEAD : "the draft model");
    const struct gguf *file = drafts->file.gguf;
    if (is_nextn || nextn_is_alone_in(file))
        return nextn_attach(target, file, err) ||
               fail_within(err, NEXTN_HEAD ": %s", gguf_path(file));
    return plan_model(drafts, options, target, settings, err) ||
           fail_within(err, "the draft model");
}

/* A head that nobody has asked for never stops the model. */
static bool find_nextn(struct drafts *drafts, const struct draft_options *options,
                       struct model *target, struct error *err) {
    const bool is_asked_for = options->types & DRAFT_NEXTN;
    struct error problem;
    const enum nextn_finding finding =
        !drafts->offered_nextn ? nextn_search(target, is_asked_for, &drafts->file.gguf, &problem)
        : nextn_attach(target, drafts->offered_nextn, &problem) ? NEXTN_FOUND
                                                                : NEXTN_UNFIT;
    if (finding == NEXTN_UNFIT && !is_asked_for)
        terminal_notice("passing over a nextn head: %s", problem.message);
    return finding == NEXTN_FOUND || !is_asked_for ||
           fail(err, "--spec-type draft-mtp needs a nextn head: %s", problem.message);
}

bool drafts_plan(struct drafts *drafts, const struct draft_options *options, struct model *target,
                 struct cluster_settings *settings, struct error *err) {
    if (model_info(target)->is_encoder)
        return !draft_options_are_explicit(options) || options->types & DRAFT_NONE ||
               model_check_predicts(target, err) || fail_within(err, "there is nothing to draft");
    drafts->settings =
        (struct draft_settings){.max_drafts = options->max_drafts,
                                .allows_inexact = draft_options_are_explicit(options),
                                .ignores_cost = options->ignores_cost};
    if (draft_options_use(options, DRAFT_LOOKUP))
        drafts->settings.drafters[drafts->settings.n_drafters++] = lookup_drafter();
    if (draft_options_use(options, DRAFT_MODEL)
            ? !take_file(drafts, options, target, settings, err)
            : draft_options_use(options, DRAFT_NEXTN) && !find_nextn(drafts, options, target, err))
        return false;
    if (model_nextn_gguf(target))
        drafts->nextn_use = drafts->settings.allows_inexact ? NEXTN_ANYWHERE : NEXTN_WHERE_EXACT;
    settings->nextn_use = drafts->nextn_use;
    settings->neighbour = drafts->cluster;
    if (drafts->settings.n_drafters || drafts->cluster || drafts->nextn_use)
        settings->n_draft_outputs = options->max_drafts;
    return true;
}

#define NEXTN_LEFT_OUT \
    NEXTN_HEAD " is left out, as the nodes with the output cannot hold it too or run it"

bool drafts_check_plan(const struct drafts *drafts, const struct cluster *target,
                       struct error *err) {
    return drafts->nextn_use != NEXTN_ANYWHERE || cluster_has_nextn(target) ||
           fail(err, NEXTN_LEFT_OUT "; lower -c, add memory, or do not ask for it");
}

bool drafts_load(struct drafts *drafts, struct cluster *target, struct observer user,
                 struct error *err) {
    if (!drafts->cluster && !drafts->nextn_use)
        return true;
    struct drafter *drafter = NULL;
    if (drafts->nextn_use)
        drafter = nextn_head_drafter(target, user, err);
    else if (cluster_load(drafts->cluster, err))
        drafter = second_model_drafter(drafts->cluster, user, err);
    if (!drafter)
        return fail_within(err, "%s", drafts->nextn_use ? NEXTN_HEAD : "the draft model");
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

static void describe_nextn(const struct drafts *drafts, const struct cluster *target,
                           struct buffer *out) {
    if (cluster_has_nextn(target))
        buffer_printf(out, "  " NEXTN_HEAD " lies with the output, and takes %s in all\n",
                      units_size(cluster_nextn_bytes(target)).text);
    else if (drafts->nextn_use == NEXTN_WHERE_EXACT && cluster_exact_rows(target) < MAX_STEP_ROWS)
        buffer_append_text(out, "  " NEXTN_HEAD " could change the text here, so it needs "
                                "--spec-type draft-mtp\n");
    else
        buffer_append_text(out, "  " NEXTN_LEFT_OUT "\n");
}

void drafts_describe(const struct drafts *drafts, const struct cluster *target,
                     struct buffer *out) {
    if (drafts->nextn_use)
        describe_nextn(drafts, target, out);
    if (!drafts->cluster)
        return;
    const struct cluster_node *node = cluster_node(drafts->cluster, 0);
    buffer_printf(out, "  the draft model is on %s, with %s of weights and %s for %u tokens\n",
                  node->device->name, units_size(node->weight_bytes).text,
                  units_size(node->cache_bytes).text, cluster_context(drafts->cluster));
}
