#include "master/cluster/node.h"

#include "engine/exec/nan_trace.h"
#include "kernels/numbers.h"
#include "master/cluster/explanation.h"

bool node_fail(struct node *node, struct error *err) {
    error_prefix(err, "%s", node->summary.device->name);
    node->fault.kind = FAULT_DEVICE;
    node->fault.cause = *err;
    return false;
}

static const struct blueprint *blueprint_for(const struct node *node, const struct step *step) {
    return step->wants_hidden && node->hidden.segment.n_ops ? &node->hidden : &node->blueprint;
}

bool node_submit(struct node *node, const struct step *step, const struct buffer *input,
                 struct error *err) {
    struct device *device = node_device(node);
    if (input->failed)
        return fail_no_memory(err);
    node->n_uncollected++;
    node->latest_segment =
        blueprint_for(node, step) == &node->hidden ? NODE_HIDDEN_SEGMENT : NODE_SEGMENT;
    return device->ops->submit(device, node->latest_segment, step, BUFFER_ITEMS(input, float),
                               BUFFER_COUNT(input, float), err) ||
           node_fail(node, err);
}

bool node_resume(struct node *node, const struct sum *sum, struct error *err) {
    struct device *device = node_device(node);
    node->n_uncollected++;
    return device->ops->resume(device, node->latest_segment, sum, err) || node_fail(node, err);
}

bool node_check(struct node *node, struct error *err) {
    struct device *device = node_device(node);
    return !device->ops->check || device->ops->check(device, true, err) || node_fail(node, err);
}

static bool is_picked(const struct blueprint *blueprint, const struct reduce *reduce) {
    return reduce ? reduce->is_picked : blueprint->output_is_picked;
}

static struct step_result expected_size(const struct blueprint *blueprint, const struct step *step,
                                        const struct reduce *reduce) {
    if (!reduce && blueprint->segment.ends_in_logits)
        return step_logits_size(step, blueprint->output_width);
    const size_t width = !reduce             ? blueprint->output_width
                         : reduce->is_silent ? 0
                                             : blueprint->segment.input_width;
    const size_t n_rows = is_picked(blueprint, reduce) ? step->n_outputs : step->n_rows;
    return (struct step_result){reduce != NULL, .n_values = n_rows * width};
}

static bool check_result(const struct blueprint *blueprint, struct step_result size,
                         const struct step_result *result, struct error *err) {
    if (result->suspended != size.suspended || result->n_values != size.n_values ||
        result->n_ids != size.n_ids)
        return fail(err, "its result is not of the size that the step asked for");
    for (size_t i = 0; i < result->n_ids; i++)
        if ((uint32_t)result->ids[i] - blueprint->segment.first_token >= blueprint->output_width)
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
    const size_t n_before =
        min_size(blueprint_layers_before(&node->blueprint, value), all.count - 1);
    return value ? (struct range){all.first + (uint32_t)n_before, 1} : all;
}

static void mark_sequences(struct node *node, const struct step *step, const struct reduce *reduce,
                           const struct step_result *result) {
    const struct blueprint *blueprint = blueprint_for(node, step);
    const bool by_outputs = is_picked(blueprint, reduce);
    const size_t count = by_outputs ? step->n_outputs : step->n_rows;
    const float *values = result->values;
    for (size_t i = 0; i < count; i++) {
        const size_t width = !reduce && blueprint->segment.ends_in_logits
                                 ? step_output_values(&step->outputs[i], blueprint->output_width)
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
    node->n_uncollected -= *result != NULL;
    return true;
}

bool node_collect(struct node *node, const struct step *step, const struct reduce *reduce,
                  const struct step_result **result, struct error *err) {
    const struct blueprint *blueprint = blueprint_for(node, step);
    if (!collect(node, result, err))
        return false;
    return !*result ||
           ((check_result(blueprint, expected_size(blueprint, step, reduce), *result, err) ||
             node_fail(node, err)) &&
            check_numbers(node, step, reduce, *result, err));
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
