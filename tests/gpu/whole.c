/* Whole models: against the CPU, and against themselves in other batches. */
#include <stdlib.h>

#include "kernels/numbers.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/model.h"

/* A mixture uses all of its experts here, since the two sides might choose differently. */
static const struct model_shape shapes[] = {
    {"F32 model", FORMAT_F32, FORMAT_F32, SIZES(3, 200, 333, 6, 2, 32, 1001), .has_biases = true,
     .has_head_norms = true},
    {"F16 model", FORMAT_F16, FORMAT_BF16, SIZES(3, 576, 1536, 9, 3, 64, 1001),
     .has_reduces = true},
    {"Q4_K model", FORMAT_Q4_K, FORMAT_Q6_K, SIZES(3, 1792, 4864, 14, 2, 128, 5000),
     .has_biases = true},
    {"Q5_K model", FORMAT_Q5_K, FORMAT_Q6_K, SIZES(3, 512, 1280, 8, 4, 128, 5000),
     .has_head_norms = true, .has_reduces = true},
    {"Q4_0 model", FORMAT_Q4_0, FORMAT_Q8_0, SIZES(3, 576, 1536, 9, 3, 64, 5000)},
    {"F16 hybrid", FORMAT_F16, FORMAT_F16, SIZES(4, 512, 96, 4, 2, 256, 1001),
     .has_head_norms = true, .n_experts = 5, .n_used = 5, .n_key_heads = 2},
};

static const struct model_shape brief_shapes[] = {
    {"F16 model", FORMAT_F16, FORMAT_F32, SIZES(2, 72, 100, 4, 2, 16, 99), .has_biases = true,
     .has_head_norms = true},
    {"Q4_K model", FORMAT_Q4_K, FORMAT_Q6_K, SIZES(2, 256, 256, 4, 2, 64, 99),
     .has_head_norms = true, .has_reduces = true},
};

/* A prompt, tokens for one user and then for several, a fork, and a prompt among their tokens. */
static void check_model(struct bench *bench, const struct model_shape *shape, double tolerance) {
    struct rig *rig = model_new(bench, shape, 64);
    rig_rows(rig, 0, 5);
    rig_compare(rig, shape->n_tokens, tolerance);
    for (uint32_t step = 0; step < 24; step += bench->is_brief ? 5 : 1) {
        const uint32_t n_users = step < 10 ? 1 : step < 15 ? 4 : step < 20 ? 9 : 30;
        if (step == 10)
            rig_fork(rig, 0, 1);
        for (uint32_t user = 0; user < n_users; user++) {
            rig_rows(rig, user, user == 0 && step % 17 == 0 ? (bench->is_brief ? 61 : 119) : 1);
            rig_output(rig, 0, 0);
        }
        rig_compare(rig, shape->n_tokens, tolerance);
    }
    for (uint32_t step = 0; step < 4; step++) { /* of one shape, so that each port gets a graph */
        rig->step.port = step % 2 ? PORT_LOGITS : PORT_HIDDEN;
        rig_rows(rig, 0, 1);
        rig_output(rig, 0, 0);
        rig_compare(rig, step % 2 ? shape->n_tokens : shape->width, tolerance);
    }
    rig_free(rig);
}

/* The CPU rounds a quantised product's input to 8 bits, which costs about 1% a product, and these
 * models have 13 in a row. */
void check_models(struct bench *bench) {
    for (size_t i = 0; i < (bench->is_brief ? COUNT_OF(brief_shapes) : COUNT_OF(shapes)); i++) {
        const struct model_shape *shape = bench->is_brief ? &brief_shapes[i] : &shapes[i];
        check_model(bench, shape,
                    format_is_quantised(format_get(shape->format)) ? 0.06 : 3 * HALF_TOLERANCE);
    }
}

/* Runs the first `n_rows` of the rig's input as one sequence, in steps of `step_rows`, beside
 * `n_others` sequences. Returns its logits. */
static float *run_in_steps(struct rig *rig, uint32_t n_logits, uint32_t n_rows, uint32_t step_rows,
                           uint32_t n_others) {
    float *const input = rig->input, *logits = allocate(sizeof(float) * n_rows * n_logits);
    rig_forget(rig);
    for (uint32_t done = 0, count; done < n_rows; done += count) {
        count = min_size(step_rows, n_rows - done);
        rig_rows(rig, 0, count);
        for (uint32_t i = 0; i < count; i++)
            rig->outputs[rig->step.n_outputs++] = (struct step_output){.row = i};
        for (uint32_t other = 1; other <= n_others; other++)
            rig_rows(rig, other, 1);
        rig->input = input + (size_t)done * rig->segment.input_width;
        rig_run(rig);
        memcpy(logits + (size_t)done * n_logits, rig->results[GPU].values,
               sizeof(float) * count * n_logits);
    }
    rig->input = input;
    return logits;
}

static void check_batches_of(struct bench *bench, const struct model_shape *shape) {
    static const uint32_t batches[][2] = {
        {GPU_BATCH_ROWS, 0}, {3, 0}, {5, 7}, {1, GPU_BATCH_ROWS - 1}};
    struct bench alone = {.backends = {bench->backends[GPU]}};
    struct rig *rig = model_new(&alone, shape, 192);
    const uint32_t n_rows = bench->is_brief ? 19 : 300;
    float *expected = run_in_steps(rig, shape->n_tokens, n_rows, 1, 0);
    for (size_t i = 0; i < COUNT_OF(batches) - bench->is_brief; i++) {
        float *found = run_in_steps(rig, shape->n_tokens, n_rows, batches[i][0], batches[i][1]);
        size_t n_equal = 0;
        for (size_t at = 0; at < (size_t)n_rows * shape->n_tokens; at++)
            n_equal += found[at] == expected[at];
        rig_expect(rig, n_equal == (size_t)n_rows * shape->n_tokens,
                   "steps of %u rows beside %u others give other bits", batches[i][0],
                   batches[i][1]);
        free(found);
    }
    bench->n_checks += alone.n_checks;
    bench->n_failures += alone.n_failures;
    free(expected);
    rig_free(rig);
}

void check_batches(struct bench *bench) {
    static const struct model_shape mixtures[] = {
        {"Q4_K hybrid", FORMAT_Q4_K, FORMAT_Q6_K, SIZES(2, 256, 256, 4, 1, 64, 99),
         .has_head_norms = true, .n_experts = 4, .n_used = 2, .n_key_heads = 1},
        {"Q4_K mixture", FORMAT_Q4_K, FORMAT_Q6_K, SIZES(3, 2048, 768, 32, 4, 128, 5000),
         .has_head_norms = true, .n_experts = 32, .n_used = 8},
    };
    for (size_t i = 0; i < COUNT_OF(mixtures) - bench->is_brief; i++)
        check_batches_of(bench, &mixtures[i]);
    for (size_t i = 0; !bench->is_brief && i < COUNT_OF(shapes); i++)
        check_batches_of(bench, &shapes[i]);
}
