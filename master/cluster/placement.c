#include "master/cluster/placement.h"

#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/base/observer.h"
#include "engine/base/units.h"
#include "master/cluster/plan.h"

enum {
    USEFUL_CONTEXT = 4096, /* a default context shrinks below this only as a last resort */
    MAX_CONTEXT = (MAX_PAGES - MAX_SEQUENCES) * PAGE_TOKENS,
    MASTER_RESERVE_BYTES = 128 << 20, /* for its tokenizer, buffers and threads */
};

struct planner {
    const struct model *model;
    const struct cluster_settings *settings;
    struct placement *placement;
    struct plan plan;
    struct plan_unit *units;
    struct device **devices; /* of the plan's nodes */
};

static struct share share_of(const struct planner *p, uint32_t first_unit, uint32_t n_units) {
    const bool has_output = first_unit + n_units == p->plan.n_units;
    return (struct share){.layers = {first_unit, n_units - has_output}, .has_output = has_output};
}

static bool measure_units(struct planner *p, struct error *err) {
    struct segment_limits one_page = p->placement->limits;
    one_page.n_pages = 1;
    for (uint32_t unit = 0; unit < p->plan.n_units; unit++) {
        const struct share share = share_of(p, unit, 1);
        struct blueprint blueprint;
        const bool ok =
            blueprint_init(&blueprint, p->model, &share, &one_page, p->settings->cache_format, err);
        p->units[unit] = (struct plan_unit){blueprint.weight_bytes, blueprint.cache_bytes};
        blueprint_clear(&blueprint);
        if (!ok)
            return false;
    }
    return true;
}

static bool take_shares(struct planner *p, struct error *err) {
    const size_t n_listed = p->plan.n_nodes - 1;
    double total = 0;
    if (p->settings->n_shares != n_listed)
        return fail(err, "-ts gives %zu shares, but --rpc lists %zu devices", p->settings->n_shares,
                    n_listed);
    for (size_t i = 0; i < n_listed; i++)
        total += p->plan.nodes[1 + i].share = p->settings->shares[i];
    p->plan.has_shares = true;
    return total > 0 || fail(err, "-ts needs a share above 0");
}

static bool prepare(struct planner *p, struct device *master, const struct buffer *listed,
                    struct error *err) {
    const struct cluster_settings *settings = p->settings;
    p->plan = (struct plan){
        .n_units = model_info(p->model)->n_layers + 1,
        .n_spare_pages = settings->n_sequences - 1, /* each sequence may leave a page part full */
        .max_offloaded = settings->max_offloaded_layers < 0
                             ? UINT32_MAX
                             : (uint32_t)settings->max_offloaded_layers,
        .n_nodes = 1 + BUFFER_COUNT(listed, struct device *),
    };
    p->plan.units = p->units = calloc(p->plan.n_units, sizeof *p->units);
    p->plan.nodes = calloc(p->plan.n_nodes, sizeof *p->plan.nodes);
    p->devices = calloc(p->plan.n_nodes, sizeof(struct device *));
    if (!p->units || !p->plan.nodes || !p->devices)
        return fail_no_memory(err);
    for (size_t i = 0; i < p->plan.n_nodes; i++) {
        struct device *device = i ? BUFFER_ITEMS(listed, struct device *)[i - 1] : NULL;
        p->devices[i] = device ? device : master;
        const uint64_t free_bytes = p->devices[i]->info.hardware.free_bytes;
        p->plan.nodes[i].is_master = !device;
        p->plan.nodes[i].free_bytes =
            free_bytes - (device ? 0 : min_size(MASTER_RESERVE_BYTES, free_bytes));
    }
    return (!settings->n_shares || take_shares(p, err)) && measure_units(p, err);
}

static bool explain_misfit(struct planner *p, uint32_t n_context, struct error *err) {
    struct buffer text = {0};
    buffer_printf(&text,
                  "the model does not fit in memory with a context of %u tokens:", n_context);
    for (size_t i = 0; i < p->plan.n_nodes; i++) {
        const struct plan_node *node = &p->plan.nodes[i];
        if (node->n_units || (i == 0 && !p->plan.has_shares))
            buffer_printf(
                &text, "\n  %s needs %s and offers %s", p->devices[i]->info.name,
                units_size(plan_bytes(&p->plan, node->first_unit, node->n_units, n_context)).text,
                units_size(node->free_bytes).text);
    }
    const uint32_t fitting = plan_largest_context(&p->plan, n_context, n_context);
    if (fitting)
        buffer_printf(&text, "\n-c %u would fit", fitting);
    else
        buffer_printf(&text, "\nno -c would fit: %s",
                      p->plan.has_shares ? "change -ts, or leave it out"
                                         : "add a node, or take a smaller file");
    error_set(err, "%s", buffer_text(&text));
    buffer_free(&text);
    return false;
}

/* Starts the allowance for work space at the whole model's, so that a refusal counts it too. */
static bool allow_for_work(struct planner *p, uint32_t n_context, struct error *err) {
    struct segment_limits limits = p->placement->limits;
    limits.n_pages = plan_pages(&p->plan, n_context);
    const struct share whole = share_of(p, 0, p->plan.n_units);
    struct blueprint blueprint;
    const bool ok =
        blueprint_init(&blueprint, p->model, &whole, &limits, p->settings->cache_format, err);
    p->plan.work_bytes = max_size(p->plan.work_bytes, blueprint.work_bytes);
    blueprint_clear(&blueprint);
    return ok;
}

static bool choose_context(struct planner *p, struct error *err) {
    const int32_t asked = p->settings->n_context;
    uint32_t n_context = asked > 0 ? (uint32_t)asked : model_info(p->model)->trained_context;
    if (asked >= 0 && n_context > MAX_CONTEXT)
        return fail(err, "a context of %u tokens is too long: -c is at most %d", n_context,
                    MAX_CONTEXT);
    n_context = (uint32_t)min_size(n_context, MAX_CONTEXT);
    if (!allow_for_work(p, n_context, err))
        return false;
    if (asked < 0) {
        const uint32_t fitting = plan_largest_context(&p->plan, USEFUL_CONTEXT, n_context);
        n_context = fitting ? fitting : (uint32_t)min_size(n_context, USEFUL_CONTEXT);
    }
    p->placement->n_context = n_context;
    p->placement->limits.n_pages = plan_pages(&p->plan, n_context);
    return plan_place(&p->plan, n_context) || explain_misfit(p, n_context, err);
}

static bool add_node(struct planner *p, size_t index, struct error *err) {
    const struct plan_node *planned = &p->plan.nodes[index];
    const struct share share = share_of(p, planned->first_unit, planned->n_units);
    struct node *node = buffer_extend(&p->placement->nodes, sizeof *node);
    if (!node)
        return fail_no_memory(err);
    node->device = p->devices[index];
    const struct blueprint *made = &node->blueprint;
    if (!blueprint_init(&node->blueprint, p->model, &share, &p->placement->limits,
                        p->settings->cache_format, err))
        return false;
    node->summary = (struct cluster_node){
        &node->device->info, planned->is_master, share.layers.first, share.layers.count,
        share.has_output,    made->weight_bytes, made->cache_bytes,  made->work_bytes};
    p->plan.work_bytes = max_size(p->plan.work_bytes, made->work_bytes);
    return true;
}

/* A node's work space depends on its layers, so plan again until the allowance covers every node.
 */
static bool settle(struct planner *p, struct error *err) {
    for (uint64_t allowance = UINT64_MAX; allowance != p->plan.work_bytes;) {
        allowance = p->plan.work_bytes;
        placement_clear(p->placement);
        if (!choose_context(p, err))
            return false;
        for (size_t i = 0; i < p->plan.n_nodes; i++)
            if (p->plan.nodes[i].n_units && !add_node(p, i, err))
                return false;
    }
    return true;
}

static void explain_plan(const struct planner *p) {
    const struct cluster_settings *settings = p->settings;
    const struct observer user = {.notice = settings->remote.notice,
                                  .context = settings->remote.context};
    const struct plan *plan = &p->plan;
    const uint32_t n_context = p->placement->n_context, n_kept = plan->nodes[0].n_units;
    const uint32_t trained = model_info(p->model)->trained_context;
    if (settings->n_context < 0 && n_context < trained)
        observer_notice(&user, "the context is %u tokens, as the trained %u do not fit in memory",
                        n_context, trained);
    if (n_context > trained)
        observer_notice(&user,
                        "the model was trained on %u tokens of context, and may fail past them",
                        trained);
    if (plan->n_nodes > 1 && n_kept > plan->n_units - min_size(plan->max_offloaded, plan->n_units))
        observer_notice(&user,
                        "the %s cannot hold the whole model, so the %s takes %u of its %u layers",
                        settings->nodes ? "workers" : "GPUs", settings->nodes ? "master" : "CPU",
                        (uint32_t)min_size(n_kept, plan->n_units - 1), plan->n_units - 1);
    for (size_t i = 1; i < plan->n_nodes; i++) {
        const struct plan_node *node = &plan->nodes[i];
        const uint64_t layer_bytes = plan_bytes(plan, 0, 1, n_context);
        const char *name = p->devices[i]->info.name;
        if (node->n_units || (node->is_master && n_kept))
            continue;
        if (node->free_bytes < layer_bytes)
            observer_notice(&user, "%s is left out: it offers %s, and one layer needs %s", name,
                            units_size(node->free_bytes).text, units_size(layer_bytes).text);
        else
            observer_notice(&user, "%s is left out: %s", name,
                            plan->has_shares && node->share == 0 ? "its share is 0"
                                                                 : "no layer is left for it");
    }
}

bool placement_init(struct placement *placement, const struct model *model,
                    const struct cluster_settings *settings, struct device *master,
                    const struct buffer *listed, struct error *err) {
    const uint32_t n_rows = (uint32_t)min_size(settings->max_step_rows, MAX_STEP_ROWS);
    const uint32_t n_outputs =
        (uint32_t)min_size(max_size(settings->n_sequences, settings->max_step_outputs), n_rows);
    *placement = (struct placement){.limits = {n_rows, n_outputs, settings->n_sequences, 0}};
    struct planner planner = {.model = model, .settings = settings, .placement = placement};
    const bool ok = prepare(&planner, master, listed, err) && settle(&planner, err);
    if (ok)
        explain_plan(&planner);
    free(planner.units);
    free(planner.plan.nodes);
    free(planner.devices);
    return ok;
}

void placement_clear(struct placement *placement) {
    for (size_t i = 0; i < BUFFER_COUNT(&placement->nodes, struct node); i++)
        blueprint_clear(&BUFFER_ITEMS(&placement->nodes, struct node)[i].blueprint);
    buffer_free(&placement->nodes);
}
