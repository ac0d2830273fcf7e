#include "master/cluster/placement.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/cluster/explanation.h"

enum {
    USEFUL_CONTEXT = 4096, /* a default context shrinks below this only as a last resort */
    ROOMY_CONTEXT = 16384, /* and below this only when no snapshot is left to do without */
    AMPLE_CONTEXT = 32768, /* no sibling is unloaded for more than this */
    LEAST_SLOTS_EACH = 2,  /* a sequence's step reads one slot and writes another */
    MASTER_RESERVE_BYTES = 128 << 20, /* for its tokenizer, buffers and threads */
};

#define SNAPSHOTS_COST 1.25

struct planner {
    const struct model *model;
    const struct cluster_settings *settings;
    struct placement *placement;
    struct plan plan;
    struct layer_cost *units, nextn;
    uint64_t features, formats;   /* that the units need */
    struct candidate *candidates; /* one for each of the plan's nodes */
    const struct replanning *again;
    struct plan_drafter drafter; /* the same in all trial plans, so that they choose alike */
    bool has_absentees;
    uint32_t n_ring_pages;    /* if windowed layers may have rings */
    uint32_t least_sequences; /* whose slots come before all else */
    uint32_t least_slots, most_slots;
};

static struct share share_of(const struct planner *p, uint32_t first_unit, uint32_t n_units) {
    const bool has_output = first_unit + n_units == p->plan.n_units;
    return (struct share){.layers = {first_unit, n_units - has_output},
                          .has_output = has_output,
                          .feeds_nextn = p->placement->has_nextn};
}

static bool keeps_context(const struct planner *p) {
    return p->again && !p->again->starts_over;
}

/* Windowed layers have rings where those are smaller than the pool. */
static struct segment_limits limits_for(const struct planner *p, uint32_t n_pages) {
    struct segment_limits limits = p->placement->limits;
    limits.n_pages = n_pages;
    limits.n_slots = p->plan.n_slots;
    limits.n_ring_pages = limits.n_sequences * p->n_ring_pages < n_pages ? p->n_ring_pages : 0;
    return limits;
}

static bool find_costs(struct planner *p, struct error *err) {
    for (uint32_t unit = 0; unit < p->plan.n_units; unit++) {
        if (!layer_cost_find(p->model, unit, p->settings->cache, &p->units[unit], err))
            return false;
        for (size_t axis = 0; axis < AXIS_COUNT; axis++) {
            p->features |= p->units[unit].parts[axis].features;
            p->formats |= p->units[unit].parts[axis].formats;
        }
    }
    p->plan.nextn = p->placement->has_nextn ? &p->nextn : NULL;
    return !p->plan.nextn || nextn_cost_find(p->model, p->settings->cache, &p->nextn, err);
}

static bool take_shares(struct planner *p, struct error *err) {
    const struct cluster_settings *settings = p->settings;
    size_t n_listed = 0;
    double total = 0;
    for (size_t i = 0; i < p->plan.n_nodes; i++)
        if (p->candidates[i].is_listed && n_listed++ < settings->n_shares &&
            !p->candidates[i].is_out)
            total += p->plan.nodes[i].share = settings->shares[n_listed - 1];
    if (n_listed == 0)
        return fail(err, "-ts shares the model among workers or GPUs, but there are none; give "
                         "--rpc, or leave out -ts");
    if (settings->n_shares != n_listed)
        return explain_wrong_shares(p->candidates, p->plan.n_nodes, settings->n_shares, err);
    p->plan.has_shares = total > 0;
    return total > 0 || p->has_absentees || fail(err, "-ts needs a share above 0");
}

static uint64_t neighbours_bytes(const struct planner *p, const struct candidate *candidate) {
    const struct cluster *neighbour = p->settings->neighbour;
    const struct cluster_node *node = neighbour ? cluster_find_node(neighbour, candidate) : NULL;
    return node ? node->weight_bytes + node->cache_bytes + node->work_bytes : 0;
}

/* A GPU pads its rows, which the sizes in a plan leave out. */
static uint64_t usable_bytes(const struct planner *p, const struct candidate *candidate) {
    const struct model_info *info = model_info(p->model);
    const uint64_t free_bytes = candidate->info.hardware.free_bytes;
    const uint64_t bytes = free_bytes - min_size(neighbours_bytes(p, candidate), free_bytes);
    if (!backend_info_is_cpu(&candidate->info.hardware))
        return bytes / 1024 * (info->weight_bytes * 1024 / info->padded_bytes);
    return bytes - (candidate->is_master ? min_size(MASTER_RESERVE_BYTES, bytes) : 0);
}

static struct plan_node describe_node(const struct planner *p, const struct candidate *candidate) {
    const bool holds = p->again && p->again->moves_least && !candidate->is_out;
    return (struct plan_node){.free_bytes = candidate->is_out ? 0 : usable_bytes(p, candidate),
                              .is_master = candidate->is_master,
                              .is_cpu = backend_info_is_cpu(&candidate->info.hardware),
                              .is_excluded = !candidate->is_listed || candidate->is_out,
                              .can_link = candidate->info.can_link && !p->settings->has_no_links,
                              .profile = candidate->profile,
                              .held = holds ? candidate->units : (struct range){0},
                              .lacking_features = p->features & ~candidate->info.hardware.features,
                              .lacking_formats = p->formats & ~candidate->info.formats};
}

static bool prepare(struct planner *p, size_t n_candidates, struct error *err) {
    const struct cluster_settings *settings = p->settings;
    const struct model_info *info = model_info(p->model);
    const uint32_t n_ring_pages = subgraph_ring_pages(p->model, p->placement->limits.n_rows);
    if (!settings->keeps_all_positions && n_ring_pages <= MAX_PAGES / settings->n_sequences)
        p->n_ring_pages = n_ring_pages;
    p->most_slots = cluster_slots(info, settings->n_sequences);
    p->least_slots =
        (uint32_t)min_size((size_t)LEAST_SLOTS_EACH * p->least_sequences, p->most_slots);
    p->plan = (struct plan){
        .n_units = info->n_layers + 1,
        .is_batch_sensitive = !info->is_quantised,
        .has_narrow_sums = model_has_narrow_sums(info),
        .drafter = p->drafter,
        .n_queries_each = info->n_queries_each,
        .max_step_rows = p->placement->limits.n_rows,
        .n_spare_pages = settings->n_sequences - 1, /* each sequence may leave a page part full */
        .max_window_pages = settings->n_sequences * p->n_ring_pages,
        .max_offloaded = settings->max_offloaded_layers < 0
                             ? UINT32_MAX
                             : (uint32_t)settings->max_offloaded_layers,
        .mode = settings->mode == SPLIT_TENSOR ? SPLIT_TENSOR : SPLIT_LAYER,
        .group_size = settings->group_size,
        .bars_tensor = p->again && p->again->bars_tensor && keeps_context(p),
        .n_nodes = n_candidates,
    };
    memcpy(p->plan.axis_sizes, info->axis_sizes, sizeof info->axis_sizes);
    p->plan.units = p->units = calloc(p->plan.n_units, sizeof *p->units);
    p->plan.nodes = calloc(p->plan.n_nodes, sizeof *p->plan.nodes);
    if (!p->units || !p->plan.nodes)
        return fail_no_memory(err);
    if (!find_costs(p, err))
        return false;
    for (size_t i = 0; i < p->plan.n_nodes; i++) {
        p->plan.nodes[i] = describe_node(p, &p->candidates[i]);
        p->has_absentees |= p->candidates[i].is_out;
    }
    return !settings->n_shares || take_shares(p, err);
}

/* Starts the allowance for work space at the whole model's, so that a refusal counts it too. */
static bool allow_for_work(struct planner *p, uint32_t n_context, struct error *err) {
    const struct segment_limits limits = limits_for(p, plan_pages(&p->plan, n_context));
    const struct share whole = share_of(p, 0, p->plan.n_units);
    struct subgraph subgraph;
    const bool ok = subgraph_init(&subgraph, p->model, &whole, &limits, p->settings->cache, err);
    p->plan.work_bytes = max_size(p->plan.work_bytes, subgraph.work_bytes);
    subgraph_clear(&subgraph);
    return ok;
}

static uint32_t context_to_choose_for(const struct planner *p, uint32_t n_context) {
    return p->settings->n_context < 0 ? (uint32_t)min_size(n_context, USEFUL_CONTEXT) : n_context;
}

static uint32_t largest_context(struct planner *p, uint32_t floor, uint32_t limit) {
    if (!p->settings->leaves_room || keeps_context(p))
        return plan_largest_context(&p->plan, floor, limit);
    const uint32_t padded = limit + limit / 3;
    const uint32_t fitting = plan_largest_context(&p->plan, floor, padded);
    if (fitting == padded)
        return limit;
    return (uint32_t)max_size((size_t)fitting * 3 / 4 / PAGE_TOKENS * PAGE_TOKENS,
                              min_size(fitting, floor));
}

/* A context that was not asked for is what fits. A later plan shrinks it only as a last resort,
 * and then leaves room to answer. */
static uint32_t fit_context(struct planner *p, uint32_t n_context) {
    if (keeps_context(p) && plan_place(&p->plan, n_context))
        return n_context;
    const uint32_t n_tokens = p->again ? p->again->n_tokens : 0;
    const uint32_t floor = (uint32_t)min_size(n_context, USEFUL_CONTEXT + n_tokens);
    const uint32_t fitting = largest_context(p, floor, n_context);
    return fitting >= (keeps_context(p) ? floor : n_tokens + 1) ? fitting : floor;
}

/* Of the latest plan: its largest stage's, or 0 if it had only one. */
static uint32_t former_group_size(const struct planner *p) {
    uint32_t largest = 0, n_in_stage = 0, n_used = 0;
    struct range units = {0};
    for (const struct candidate *candidate = p->candidates + 1;
         candidate < p->candidates + p->plan.n_nodes; candidate++) {
        if (candidate->units.count == 0)
            continue;
        n_in_stage = ranges_overlap(candidate->units, units) ? n_in_stage + 1 : 1;
        units = candidate->units;
        largest = (uint32_t)max_size(largest, n_in_stage);
        n_used++;
    }
    return largest < n_used ? largest : 0;
}

/* Places the model in the same way on the latest plan's nodes that remain, alone or else with the
 * others. If that fails, the mode and the nodes are left to be chosen. */
static bool place_as_before(struct planner *p, uint32_t n_context) {
    for (int takes_others = 0; p->again && p->again->moves_least && takes_others < 2;
         takes_others++) {
        p->plan.mode = p->again->mode;
        p->plan.group_size = former_group_size(p);
        for (size_t i = 1; i < p->plan.n_nodes; i++)
            p->plan.nodes[i].is_excluded =
                p->candidates[i].is_out || !(takes_others || p->candidates[i].is_used);
        if (plan_place(&p->plan, n_context) &&
            p->plan.nodes[0].n_units <= p->candidates[0].units.count)
            return true;
    }
    return false;
}

static double seconds_of_choice(struct planner *p, uint32_t n_context, uint32_t n_slots) {
    p->plan.n_slots = n_slots;
    return plan_choose(&p->plan, n_context) ? plan_predict(&p->plan).seconds : INFINITY;
}

/* Snapshots save a chat much, so nodes with room for all of them may be somewhat slower. */
static void choose_nodes(struct planner *p, uint32_t n_context) {
    const double least_s = seconds_of_choice(p, n_context, p->least_slots);
    if (p->least_slots < p->most_slots &&
        seconds_of_choice(p, n_context, p->most_slots) > SNAPSHOTS_COST * least_s)
        seconds_of_choice(p, n_context, p->least_slots);
    p->plan.n_slots = p->least_slots;
}

/* Memory goes first to the slots that sequences cannot do without, and to the context that was
 * asked for, or else a roomy one. Then come the snapshots, and then the rest of a default context.
 * Returns the context. */
static uint32_t divide_memory(struct planner *p, uint32_t n_wanted) {
    const bool is_default = p->settings->n_context < 0;
    const uint32_t n_fitting = is_default ? fit_context(p, n_wanted) : n_wanted;
    if (p->least_slots == p->most_slots)
        return n_fitting;
    const size_t n_roomy = (size_t)ROOMY_CONTEXT + (p->again ? p->again->n_tokens : 0);
    const bool gives_way = is_default && !keeps_context(p) && n_fitting > n_roomy;
    plan_add_slots(&p->plan, gives_way ? (uint32_t)n_roomy : n_fitting, p->most_slots);
    return gives_way ? (uint32_t)max_size(fit_context(p, n_fitting), n_roomy) : n_fitting;
}

static bool choose_context(struct planner *p, struct error *err) {
    const int32_t asked = p->settings->n_context;
    uint32_t n_context = asked > 0 ? (uint32_t)asked : model_info(p->model)->trained_context;
    if (asked >= 0 && n_context > MAX_CONTEXT)
        return fail(err, "a context of %u tokens is too long: -c is at most %d", n_context,
                    MAX_CONTEXT);
    n_context = keeps_context(p) ? p->again->n_context : (uint32_t)min_size(n_context, MAX_CONTEXT);
    p->plan.n_slots = p->least_slots;
    if (!allow_for_work(p, n_context, err))
        return false;
    const struct layer_cost *nextn = p->plan.nextn;
    p->plan.nextn = NULL; /* it has no say in the mode and the nodes */
    if (p->settings->mode == SPLIT_AUTO && !place_as_before(p, n_context))
        choose_nodes(p, keeps_context(p) ? n_context : context_to_choose_for(p, n_context));
    p->plan.nextn = nextn;
    if (p->has_absentees && p->plan.has_shares && !plan_place(&p->plan, n_context))
        p->plan.has_shares = false;
    n_context = divide_memory(p, n_context);
    p->placement->n_context = n_context;
    p->placement->limits = limits_for(p, plan_pages(&p->plan, n_context));
    return plan_place(&p->plan, n_context) ||
           explain_misfit(&p->plan, p->candidates, n_context, err);
}

static uint32_t count_earlier_stages(const struct plan *plan, const struct plan_node *node) {
    uint32_t count = 0;
    for (struct members stage = {0}; (stage = plan_next_stage(plan, stage)).end <= node;)
        count++;
    return count;
}

static bool add_node(struct planner *p, size_t index, struct error *err) {
    const struct plan_node *planned = &p->plan.nodes[index];
    const struct candidate *candidate = &p->candidates[index];
    struct share share = share_of(p, planned->first_unit, planned->n_units);
    if (planned->is_partial) {
        share.is_partial = true;
        memcpy(share.parts, planned->parts, sizeof share.parts);
        share.queries = planned->queries;
    }
    struct node *node = buffer_extend(&p->placement->nodes, sizeof *node);
    if (!node)
        return fail_no_memory(err);
    *node = (struct node){.candidate = &p->candidates[candidate->is_master ? 0 : index],
                          .workload = plan_workload(&p->plan, planned)};
    const struct subgraph *made = &node->subgraph;
    if (!subgraph_init(&node->subgraph, p->model, &share, &p->placement->limits, p->settings->cache,
                       err))
        return false;
    const uint64_t work_bytes = made->work_bytes;
    node->summary = (struct cluster_node){.stage = count_earlier_stages(&p->plan, planned),
                                          .device = &candidate->info,
                                          .profile = &candidate->profile,
                                          .share = share,
                                          .weight_bytes = made->weight_bytes,
                                          .cache_bytes = made->state_bytes,
                                          .work_bytes = work_bytes};
    if (made->nextn)
        node->summary.nextn_bytes =
            made->nextn->weight_bytes + made->nextn->state_bytes + made->nextn->work_bytes;
    /* A partial share also has whole norms, and the blocks that its cuts fall in. */
    const uint64_t needed = made->weight_bytes + made->state_bytes + work_bytes;
    const uint64_t counted =
        plan_node_bytes(&p->plan, planned, p->placement->n_context) - p->plan.work_bytes;
    p->plan.work_bytes = max_size(p->plan.work_bytes, needed - min_size(counted, needed));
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

static void conclude(struct planner *p, bool is_measured) {
    struct placement *placement = p->placement;
    bool is_tensor_split = false;
    for (size_t i = 0; i < p->plan.n_nodes; i++) {
        const struct plan_node *node = &p->plan.nodes[i];
        p->candidates[i].is_used = node->n_units > 0;
        p->candidates[i].units = (struct range){node->first_unit, node->n_units};
        is_tensor_split |= node->is_partial;
    }
    placement->pacing = plan_pacing(&p->plan);
    placement->forecast =
        (struct forecast){.mode = is_tensor_split ? SPLIT_TENSOR : SPLIT_LAYER,
                          .is_measured = is_measured,
                          .prediction = plan_predict(&p->plan),
                          .long_prompt = plan_predict_prompt(&p->plan, LONG_PROMPT),
                          .hit_rate = p->drafter.hit_rate};
    if (p->again)
        return;
    explain_plan(&p->plan, p->candidates, p->settings, model_info(p->model), placement->n_context);
    if (is_measured && p->settings->mode != SPLIT_AUTO)
        explain_faster_plan(&p->plan, p->candidates, context_to_choose_for(p, placement->n_context),
                            &placement->forecast.advice);
}

/* Free the planner's nodes, and clear the placement, even if this fails. */
static bool place(struct planner *p, size_t n_candidates, struct error *err) {
    const struct cluster_settings *settings = p->settings;
    const uint32_t n_rows = (uint32_t)min_size(settings->max_step_rows, MAX_STEP_ROWS);
    const uint32_t n_outputs = (uint32_t)min_size(
        max_size(settings->n_sequences + settings->n_draft_outputs, settings->max_step_outputs),
        n_rows);
    *p->placement = (struct placement){
        .limits = {.n_rows = n_rows, .n_outputs = n_outputs, .n_sequences = settings->n_sequences},
        .has_nextn = settings->nextn_use != NEXTN_UNUSED};
    const bool ok = prepare(p, n_candidates, err) && settle(p, err);
    p->placement->units = p->units;
    return ok;
}

/* Plans with the slots of only one answer as the least, so that those of the others give way as
 * snapshots do, and counts the sequences that the slots which fit are enough for. */
static uint32_t count_fitting_sequences(struct planner p, size_t n_candidates) {
    const uint32_t each = p.settings->sequences_each;
    struct cluster_settings plain = *p.settings;
    plain.n_draft_outputs = 0;
    plain.nextn_use = NEXTN_UNUSED;
    p.settings = &plain;
    p.least_sequences = each;
    const uint32_t n_slots = place(&p, n_candidates, &(struct error){""}) ? p.plan.n_slots : 0;
    placement_clear(p.placement);
    free(p.plan.nodes);
    const size_t n_answers = max_size(n_slots / (LEAST_SLOTS_EACH * each), 1);
    return (uint32_t)min_size(n_answers * each, p.settings->n_sequences);
}

static bool is_same_range(struct range a, struct range b) {
    return a.first == b.first && a.count == b.count;
}

static bool is_same_node(const struct node *a, const struct node *b) {
    const struct share *x = &a->summary.share, *y = &b->summary.share;
    return a->candidate == b->candidate && is_same_range(x->layers, y->layers) &&
           x->has_output == y->has_output && is_same_range(x->queries, y->queries) &&
           memcmp(x->parts, y->parts, sizeof x->parts) == 0;
}

static bool have_same_nodes(const struct placement *a, const struct placement *b) {
    size_t count;
    const struct node *ours = placement_nodes(a, &count), *theirs = placement_nodes(b, &count);
    bool is_same = a->nodes.size == b->nodes.size;
    for (size_t i = 0; is_same && i < count; i++)
        is_same = is_same_node(&ours[i], &theirs[i]);
    return is_same;
}

/* The units that the listed nodes leave to the master, or UINT32_MAX if the model does not fit.
 * Clear the placement. */
static uint32_t count_left_over(struct planner p, size_t n_candidates) {
    uint32_t n_units = UINT32_MAX;
    if (place(&p, n_candidates, &(struct error){""}))
        n_units = n_candidates > 1 ? p.plan.nodes[0].n_units : 0;
    free(p.plan.nodes);
    return n_units;
}

static bool has_partial_shares(const struct placement *placement) {
    size_t count;
    const struct node *nodes = placement_nodes(placement, &count);
    for (size_t i = 0; i < count; i++)
        if (nodes[i].summary.share.is_partial)
            return true;
    return false;
}

/* A head makes the last layer run for all rows, which changes no bit only where any step is exact.
 * It may also be stored in a format of its own. */
static bool can_run_nextn(const struct planner *p, const struct placement *placement) {
    size_t count;
    const struct node *nodes = placement_nodes(placement, &count);
    for (const struct node *node = nodes; node < nodes + count; node++) {
        const struct device_info *device = node->summary.device;
        if (p->settings->nextn_use == NEXTN_WHERE_EXACT &&
            !(backend_info_is_cpu(&device->hardware) && model_info(p->model)->is_quantised))
            return false;
        for (size_t axis = 0; node->subgraph.nextn && axis < AXIS_COUNT; axis++) {
            const struct op_cost *cost = &node->subgraph.nextn->costs[axis];
            if (cost->features & ~device->hardware.features || cost->formats & ~device->formats)
                return false;
        }
    }
    return gguf_check_unchanged(model_nextn_gguf(p->model), &(struct error){""});
}

/* Their logits, and a nextn head, must not push a layer on to the master, take context that is
 * short, or move a tensor split's cuts, on which its last bits depend. */
static bool has_room_for_drafts(struct planner p, size_t n_candidates) {
    struct placement with = {0}, without = {0};
    p.placement = &with;
    const uint32_t n_with_drafts = count_left_over(p, n_candidates);
    struct cluster_settings plain = *p.settings;
    plain.n_draft_outputs = 0;
    plain.nextn_use = NEXTN_UNUSED;
    struct planner other = p;
    other.settings = &plain;
    other.placement = &without;
    const uint32_t n_without = count_left_over(other, n_candidates);
    const size_t n_needed =
        min_size(without.n_context, keeps_context(&p) ? MAX_CONTEXT : ROOMY_CONTEXT);
    const bool has_room =
        n_with_drafts < UINT32_MAX && n_with_drafts <= n_without && with.n_context >= n_needed &&
        (!(has_partial_shares(&with) || has_partial_shares(&without)) ||
         have_same_nodes(&with, &without)) &&
        (!with.has_nextn ||
         (with.limits.n_outputs > 1 && with.limits.n_slots >= without.limits.n_slots &&
          can_run_nextn(&p, &with) && can_run_nextn(&p, &without)));
    placement_clear(&with);
    placement_clear(&without);
    return has_room;
}

struct prospect {
    uint32_t n_left_over, n_context; /* UINT32_MAX and 0 if it does not fit */
};

static struct prospect find_prospect(const struct model *model, struct cluster_settings settings,
                                     struct candidate *candidates, size_t count) {
    struct placement placement = {0};
    settings.n_draft_outputs = 0;
    settings.nextn_use = NEXTN_UNUSED;
    const uint32_t n_left_over = count_left_over(
        (struct planner){.model = model,
                         .settings = &settings,
                         .placement = &placement,
                         .candidates = candidates,
                         .least_sequences = settings.sequences_each ? settings.sequences_each
                                                                    : settings.n_sequences},
        count);
    placement_clear(&placement);
    return (struct prospect){.n_left_over = n_left_over,
                             .n_context = n_left_over < UINT32_MAX ? placement.n_context : 0};
}

bool placement_is_crowded(const struct model *model, const struct cluster_settings *settings,
                          const struct candidates *candidates) {
    struct candidate *emptied = malloc(candidates->count * sizeof *emptied);
    uint64_t n_held = 0;
    for (size_t i = 0; emptied && i < candidates->count; i++) {
        emptied[i] = candidates->items[i];
        const uint64_t bytes =
            siblings_held_bytes(&settings->remote.siblings, emptied[i].info.name);
        emptied[i].info.hardware.free_bytes += bytes;
        n_held += bytes;
    }
    struct prospect now = {0}, alone = {0};
    if (n_held > 0) {
        now = find_prospect(model, *settings, candidates->items, candidates->count);
        alone = find_prospect(model, *settings, emptied, candidates->count);
    }
    free(emptied);
    const size_t n_wanted =
        min_size(alone.n_context, settings->makes_do ? USEFUL_CONTEXT : AMPLE_CONTEXT);
    return 4 * (size_t)now.n_context < 3 * n_wanted ||
           (!settings->makes_do && now.n_left_over > alone.n_left_over);
}

/* Lookup in the context is left out, as it seldom hits but in edits. */
static struct plan_drafter describe_drafter(const struct cluster_settings *settings) {
    const bool is_nextn = settings->nextn_use != NEXTN_UNUSED;
    if (settings->n_draft_outputs == 0 || !(is_nextn || settings->neighbour))
        return (struct plan_drafter){0};
    return (struct plan_drafter){
        .hit_rate = settings->draft_hit_rate > 0 ? settings->draft_hit_rate : USUAL_HIT_RATE,
        .max_drafts = settings->n_draft_outputs,
        .is_nextn = is_nextn,
        .weight_bytes = is_nextn ? 0 : cluster_node(settings->neighbour, 0)->weight_bytes};
}

bool placement_init(struct placement *placement, const struct model *model,
                    const struct cluster_settings *settings, struct candidates *candidates,
                    const struct replanning *again, struct error *err) {
    struct cluster_settings fitted = *settings;
    struct planner planner = {.model = model,
                              .settings = &fitted,
                              .placement = placement,
                              .candidates = candidates->items,
                              .again = again};
    if (again)
        fitted.n_sequences = again->n_sequences;
    else if (settings->sequences_each && model_info(model)->is_recurrent)
        fitted.n_sequences = count_fitting_sequences(planner, candidates->count);
    planner.least_sequences = fitted.n_sequences;
    planner.drafter = describe_drafter(&fitted);
    if (fitted.nextn_use != NEXTN_UNUSED && !has_room_for_drafts(planner, candidates->count))
        fitted.nextn_use = NEXTN_UNUSED;
    planner.drafter = describe_drafter(&fitted);
    if (fitted.n_draft_outputs && fitted.nextn_use == NEXTN_UNUSED &&
        !has_room_for_drafts(planner, candidates->count))
        fitted.n_draft_outputs = 0;
    planner.drafter = describe_drafter(&fitted);
    const bool ok = place(&planner, candidates->count, err);
    if (ok && !again)
        explain_fewer_answers(settings, fitted.n_sequences);
    if (ok)
        conclude(&planner, candidates->are_measured);
    free(planner.plan.nodes);
    return ok;
}

void placement_clear(struct placement *placement) {
    for (size_t i = 0; i < BUFFER_COUNT(&placement->nodes, struct node); i++) {
        subgraph_clear(&BUFFER_ITEMS(&placement->nodes, struct node)[i].subgraph);
    }
    buffer_free(&placement->nodes);
    free(placement->units);
    placement->units = NULL;
}

bool placement_is_same(const struct placement *a, const struct placement *b) {
    return a->n_context == b->n_context && a->limits.n_slots == b->limits.n_slots &&
           a->has_nextn == b->has_nextn && have_same_nodes(a, b);
}
