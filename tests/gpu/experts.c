/* Routed experts. A row is its own scores, so that both sides choose the same experts. */
#include <math.h>

#include "kernels/activation.h"
#include "kernels/format.h"
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"

#define ROUNDED_TOLERANCE 0.04 /* the CPU rounds to 8 bits twice */

struct experts_case {
    uint32_t formats[3];
    uint32_t width, hidden_width, first, n_held, n_used;
    enum activation_id activation;
    bool is_fused;
};

static void check_case(struct bench *bench, struct experts_case c, double tolerance) {
    struct rig *rig = rig_new(bench, c.width, 8, "%u of %u experts in %s", c.n_held, c.width,
                              format_get(c.formats[0])->name);
    const uint32_t routes = RIG_OP(rig, OP_ROUTE, .route.n_used = c.n_used);
    struct op op = {
        .kind = OP_EXPERTS,
        .inputs = {[EXPERTS_ROUTES] = routes},
        .experts = {.activation = c.activation, .first = c.first, .is_fused = c.is_fused}};
    for (size_t i = 0; i < 3; i++) {
        if (c.is_fused && i == 1)
            continue;
        const uint32_t n_rows = c.n_held * (i < 2 ? c.hidden_width << c.is_fused : c.width);
        op.weights[2 * i] = rig_matrix(rig, c.formats[i], n_rows, i < 2 ? c.width : c.hidden_width);
        op.weights[2 * i + 1] = c.activation == ACTIVATION_CLAMPED ? rig_vector(rig, n_rows) : 0;
    }
    rig_op(rig, op);
    const uint32_t row_counts[] = {1, 1, 3, 19, 40, 300};
    for (size_t i = 0; i < COUNT_OF(row_counts) - bench->is_brief; i++) {
        rig_rows(rig, 0, row_counts[i]);
        for (uint32_t row = 0; row < row_counts[i]; row++) { /* a crowd for one, and a tie */
            float *held = rig->input + (size_t)row * c.width + c.first;
            held[0] = held[1 + (row + i) % (c.n_held - 1)] = 1.5F;
        }
        rig_compare(rig, c.width,
                    row_counts[i] > GPU_BATCH_ROWS ? fmax(tolerance, 2 * HALF_TOLERANCE)
                                                   : tolerance);
    }
    rig_free(rig);
}

void check_experts(struct bench *bench) {
    static const struct experts_case exact[] = {
        {{FORMAT_F16, FORMAT_F32, FORMAT_BF16}, 16, 48, 0, 16, 3, ACTIVATION_SILU, false},
        {{FORMAT_F32, FORMAT_F32, FORMAT_F32}, 48, 16, 41, 3, 32, ACTIVATION_CLAMPED, false},
        {{FORMAT_F16, FORMAT_F16, FORMAT_F32}, 32, 80, 2, 5, 2, ACTIVATION_CLAMPED, true},
    };
    const uint32_t width = bench->is_brief ? 256 : 1024,
                   hidden_width = bench->is_brief ? 256 : 1536;
    const struct experts_case rounded[] = {
        {{FORMAT_MXFP4, FORMAT_F16, FORMAT_Q8_0}, 32, 96, 5, 4, 1, ACTIVATION_CLAMPED, false},
        {{FORMAT_Q4_K, FORMAT_Q4_K, FORMAT_Q6_K},
         width,
         hidden_width,
         100,
         bench->is_brief ? 2 : 12,
         8,
         ACTIVATION_SILU,
         false},
    };
    for (size_t i = 0; i < COUNT_OF(exact); i++)
        check_case(bench, exact[i], FLOAT_TOLERANCE);
    for (size_t i = 0; i < COUNT_OF(rounded); i++)
        check_case(bench, rounded[i], ROUNDED_TOLERANCE);
}
