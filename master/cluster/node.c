#include "master/cluster/node.h"

#include <math.h>

bool node_submit(const struct node *node, const struct step *step, const struct buffer *input,
                 struct error *err) {
    if (input->failed)
        return fail_no_memory(err);
    return node->device->ops->submit(node->device, NODE_SEGMENT, step, BUFFER_ITEMS(input, float),
                                     BUFFER_COUNT(input, float), err) ||
           fail_at_node(err, node);
}

static struct step_result expected_size(const struct blueprint *blueprint, const struct step *step,
                                        const struct reduce *reduce) {
    if (!reduce && blueprint->segment.ends_in_logits)
        return step_logits_size(step, blueprint->output_width);
    const bool is_picked = reduce ? reduce->is_picked : blueprint->output_is_picked;
    const size_t width = !reduce             ? blueprint->output_width
                         : reduce->is_silent ? 0
                                             : blueprint->segment.input_width;
    return (struct step_result){reduce != NULL,
                                .n_values = (is_picked ? step->n_outputs : step->n_rows) * width};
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
    int has_nan = 0;
    for (size_t i = 0; i < result->n_values; i++)
        has_nan |= isnan(result->values[i]) != 0;
    return !has_nan || fail(err, "its layers gave NaN; the model file may be damaged");
}

bool node_collect(const struct node *node, const struct step *step, const struct reduce *reduce,
                  const struct step_result **result, struct error *err) {
    const struct blueprint *blueprint = &node->blueprint;
    return (node->device->ops->collect(node->device, result, err) &&
            (!*result ||
             check_result(blueprint, expected_size(blueprint, step, reduce), *result, err))) ||
           fail_at_node(err, node);
}
