#include "master/cluster/nodes/node.h"

#include <math.h>

#include "engine/exec/nan_trace.h"
#include "kernels/numbers.h"
#include "master/cluster/nodes/layers_text.h"

size_t node_stage_size(const struct node *nodes, size_t n_nodes) {
    const struct share *first = &nodes->summary.share;
    size_t count = 1;
    while (first->is_partial && count < n_nodes && nodes[count].summary.share.is_partial &&
           share_units(&nodes[count].summary.share).first == share_units(first).first)
        count++;
    return count;
}

bool node_fail(struct node *node, struct error *err) {
    error_prefix(err, "%s", node->summary.device->name);
    node->fault.kind = FAULT_DEVICE;
    node->fault.cause = *err;
    return false;
}

bool node_submit(struct node *node, enum node_segment segment, const struct step *step,
                 const struct buffer *input, struct error *err) {
    struct device *device = node_device(node);
    if (input->failed)
        return fail_no_memory(err);
    node->n_uncollected++;
    return device->ops->submit(device, segment, step, BUFFER_ITEMS(input, float),
                               BUFFER_COUNT(input, float), err) ||
           node_fail(node, err);
}

bool node_resume(struct node *node, enum node_segment segment, const struct sum *sum,
                 struct error *err) {
    struct device *device = node_device(node);
    node->n_uncollected++;
    return device->ops->resume(device, segment, sum, err) || node_fail(node, err);
}

bool node_check(struct node *node, struct error *err) {
    struct device *device = node_device(node);
    return !device->ops->check || device->ops->check(device, true, err) || node_fail(node, err);
}

static bool is_picked(const struct subgraph *subgraph, const struct reduce *reduce) {
    return reduce ? reduce->is_picked : subgraph->output_is_picked;
}

static struct step_result expected_size(const struct subgraph *subgraph, const struct step *step,
                                        const struct reduce *reduce) {
    const enum segment_port port = segment_port(&subgraph->segment, step->port);
    if (!reduce && port == PORT_LOGITS)
        return step_logits_size(step, subgraph->port_widths[port]);
    const size_t width = !reduce             ? subgraph->port_widths[port]
                         : reduce->is_silent ? 0
                                             : reduce->width;
    const size_t n_rows = is_picked(subgraph, reduce) ? step->n_outputs : step->n_rows;
    return (struct step_result){.suspended = reduce != NULL, .n_values = n_rows * width};
}

static bool check_result(const struct subgraph *subgraph, struct step_result size,
                         const struct step_result *result, struct error *err) {
    if (result->suspended != size.suspended || result->n_values != size.n_values ||
        result->n_ids != size.n_ids)
        return fail(err, "its result is not of the size that the step asked for");
    for (size_t i = 0; i < result->n_ids; i++)
        if ((uint32_t)result->ids[i] - subgraph->segment.first_token >=
            subgraph->port_widths[PORT_LOGITS])
            return fail(err,
                        "its result names the token %d, which its part of the model does not have",
                        result->ids[i]);
    return true;
}

static struct range units_with_nan(const struct node *node, const struct reduce *reduce,
                                   const struct step_result *result) {
    const struct share *share = &node->summary.share;
    const struct range all = share_units(share);
    /* A partial share's layers have all passed their sums by the end. */
    const uint32_t value = reduce              ? reduce->value
                           : share->is_partial ? UINT32_MAX
                                               : result->nan_value;
    const size_t n_before = min_size(subgraph_layers_before(&node->subgraph, value), all.count - 1);
    return value ? (struct range){all.first + (uint32_t)n_before, 1} : all;
}

static void mark_sequences(struct node *node, const struct step *step, const struct reduce *reduce,
                           const struct step_result *result) {
    const struct subgraph *subgraph = &node->subgraph;
    const enum segment_port port = segment_port(&subgraph->segment, step->port);
    const bool by_outputs = is_picked(subgraph, reduce);
    const size_t count = by_outputs ? step->n_outputs : step->n_rows;
    const float *values = result->values;
    for (size_t i = 0; i < count; i++) {
        const size_t width =
            !reduce && port == PORT_LOGITS
                ? step_output_values(&step->outputs[i], subgraph->port_widths[port])
                : result->n_values / count;
        if (!floats_are_finite(values, width))
            node->fault.sequences
                .includes[step->rows[by_outputs ? step->outputs[i].row : i].sequence] = true;
        values += width;
    }
}

static bool check_numbers(struct node *node, const struct step *step, const struct reduce *reduce,
                          const struct step_result *result, struct error *err) {
    if (floats_are_finite(result->values, result->n_values))
        return true;
    const struct share *share = &node->summary.share;
    const struct range units = units_with_nan(node, reduce, result);
    error_set(err, "%s gave NaN",
              explain_units(units, share->layers.first + share->layers.count).text);
    node_fail(node, err);
    node->fault.kind = FAULT_NAN;
    node->fault.units = units;
    mark_sequences(node, step, reduce, result);
    return false;
}

static bool collect(struct node *node, const struct step_result **result, struct error *err) {
    struct device *device = node_device(node);
    if (!device->ops->collect(device, result, err))
        return node_fail(node, err);
    if (*result) {
        node->n_uncollected--;
        node->busy_s += device->result_seconds;
    }
    return true;
}

static bool check_ending(const struct step *step, const struct step_result *result,
                         struct error *err) {
    const bool is_allowed = step_is_cut_off(result)
                                ? step->path.tag != 0 && result->ending < ENDING_COUNT
                                : result->ending == ENDING_GIVEN || step->path.withholds;
    return is_allowed || fail(err, "it ended a step in a way that it was not asked to");
}

/* Sets `*result` to the node's own copy. */
static bool collect_step(struct node *node, const struct step *step,
                         const struct step_result **result, struct error *err) {
    if (!collect(node, result, err))
        return false;
    if (!*result)
        return true;
    node->result = **result;
    *result = &node->result;
    return check_ending(step, *result, err) || node_fail(node, err);
}

static size_t count_tapped(const struct subgraph *subgraph, const struct step *step) {
    if (!segment_passes_tap(&subgraph->segment, step->port))
        return 0;
    return (size_t)(subgraph->tap_is_picked ? step->n_outputs : step->n_rows) *
           subgraph->port_widths[PORT_TAP];
}

bool node_collect(struct node *node, enum node_segment segment, const struct step *step,
                  const struct reduce *reduce, const struct step_result **result,
                  struct error *err) {
    const struct subgraph *subgraph = node_subgraph(node, segment);
    if (!collect_step(node, step, result, err))
        return false;
    if (!*result || (*result)->ending != ENDING_GIVEN)
        return true;
    const size_t n_tapped = reduce ? 0 : count_tapped(subgraph, step);
    struct step_result size = expected_size(subgraph, step, reduce);
    size.n_values += n_tapped;
    if (!check_result(subgraph, size, *result, err))
        return node_fail(node, err);
    node->tap = n_tapped ? node->result.values : NULL;
    if (n_tapped) {
        node->result.values += n_tapped;
        node->result.n_values -= n_tapped;
    }
    return segment == NEXTN_SEGMENT || check_numbers(node, step, reduce, *result, err);
}

bool node_skip_result(struct node *node, const struct step *step, const struct step_result **result,
                      struct error *err) {
    const bool ok = collect_step(node, step, result, err);
    node->busy_s = 0;
    return ok;
}

static struct step_load load_of(const struct step *step) {
    struct step_load load = {.n_rows = step->n_rows, .n_outputs = step->n_outputs};
    for (size_t i = 0; i < step->n_rows; i++) {
        load.n_sequences += i == 0 || step->rows[i].sequence != step->rows[i - 1].sequence;
        load.position += step->rows[i].position / load.n_rows;
    }
    return load;
}

struct step_timing node_take_timing(struct node *node, const struct step *step) {
    struct step_timing timing = {.n_rows = step->n_rows, .busy_s = node->busy_s};
    struct speed speed = node->candidate->trial;
    node->busy_s = 0;
    if (speed.read_bytes_per_s == 0 || speed.multiplies_per_s == 0 || step->port != PORT_LOGITS)
        return timing;
    const struct step_load load = load_of(step);
    timing.predicted_s = workload_seconds(&node->workload, speed, load);
    speed.multiplies_per_s = INFINITY;
    timing.reading_s = workload_seconds(&node->workload, speed, load);
    return timing;
}

bool node_discard_results(struct node *node) {
    const struct step_result *result;
    struct error err;
    /* A device that has been let go, or has come back since, owes nothing. */
    while (node->candidate->holding.is_touched && node->n_uncollected > 0 &&
           collect(node, &result, &err))
        if (!result)
            return true;
    return false;
}
