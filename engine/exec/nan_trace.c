#include "engine/exec/nan_trace.h"

#include <math.h>

#include "engine/base/floats.h"

bool floats_are_finite(const float *values, size_t count) {
    return floats_are_below(values, count, INFINITY);
}

/* The value of the OP_ADD that has `n_earlier` before it, or `last_value` if there is none. */
static uint32_t nth_sum(const struct segment *segment, uint32_t last_value, uint32_t n_earlier) {
    for (uint32_t i = 0; i < last_value; i++)
        if (segment->ops[i].kind == OP_ADD && n_earlier-- == 0)
            return i + 1;
    return last_value;
}

/* Sums carry a model's residual stream, so once one is not finite, no later one is. */
uint32_t nan_trace(struct backend *backend, void *program, const struct segment *segment,
                   const struct program_step *step, const float *input) {
    uint32_t n_finite = 0, n_at_most = 0;
    for (uint32_t i = 0; i < step->last_value; i++)
        n_at_most += segment->ops[i].kind == OP_ADD;
    while (n_finite < n_at_most) {
        const uint32_t middle = (n_finite + n_at_most) / 2;
        struct program_step part = *step;
        part.last_value = nth_sum(segment, step->last_value, middle);
        part.gives_logits = false;
        struct step_result result;
        if (!backend->ops->program_run(backend, program, &part, 0, input, &result,
                                       &(struct error){""}))
            return 0;
        const bool is_finite = floats_are_finite(result.values, result.n_values);
        n_finite = is_finite ? middle + 1 : n_finite;
        n_at_most = is_finite ? n_at_most : middle;
    }
    return nth_sum(segment, step->last_value, n_finite);
}
