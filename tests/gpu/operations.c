/* Each operation alone, at sizes that leave every loop a tail. */
#include <math.h>
#include <stdlib.h>

#include "kernels/activation.h"
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"
#include "tests/random.h"

/* Rows that lose nothing as int8, whether 32 or 256 values share a scale, so that the comparison
 * is tight. A group has whole numbers up to 127, or else only one magnitude. */
static void draw_exact_input(struct rig *rig) {
    const uint32_t width = rig->segment.input_width;
    for (size_t row = 0; row < rig->step.n_rows; row++) {
        float scale = 0;
        uint32_t magnitude = 0;
        for (uint32_t col = 0; col < width; col++) {
            if (col % 256 == 0)
                scale = ldexpf(1, -5 - (int)random_below(&rig->seed, 3));
            if (col % 32 == 0)
                magnitude = col % 256 && col % 96 ? random_below(&rig->seed, 127) : 127;
            const float any = (float)random_below(&rig->seed, 255) - 127;
            const float sign = (float)random_below(&rig->seed, 3) - 1;
            rig->input[row * width + col] = scale * (magnitude < 127 ? sign * (float)magnitude
                                                     : col % 32      ? any
                                                                     : 127);
        }
    }
}

/* `few_tolerance` holds for steps of few rows. */
static void compare_products(struct rig *rig, uint32_t width, double few_tolerance) {
    static const uint32_t row_counts[] = {
        1, 1, 1, 5, 11, GPU_BATCH_ROWS, GPU_BATCH_ROWS + 1, 2, 8, 9, 16, 17, 70, 200};
    enum { N_BRIEF = 7 };
    for (size_t i = 0; i < (rig->bench->is_brief ? N_BRIEF : COUNT_OF(row_counts)); i++) {
        rig_rows(rig, 0, row_counts[i]);
        draw_exact_input(rig);
        rig_compare(rig, width, row_counts[i] > GPU_BATCH_ROWS ? HALF_TOLERANCE : few_tolerance);
    }
    rig_free(rig);
}

static uint32_t product(struct rig *rig, uint32_t format, uint32_t width, bool has_bias) {
    const uint32_t matrix = rig_matrix(rig, format, width, rig->segment.input_width);
    return RIG_OP(rig, OP_MATMUL, .weights = {matrix, has_bias ? rig_vector(rig, width) : 0});
}

static void check_format(struct bench *bench, const struct format *format, uint32_t width,
                         uint32_t n_cols) {
    const uint32_t id = format_id(format), other = n_cols % 32 ? FORMAT_F32 : FORMAT_Q8_0;
    const double tolerance = format_is_quantised(format) ? HALF_TOLERANCE : FLOAT_TOLERANCE;
    const double mixed_tolerance = n_cols % 32 ? tolerance : HALF_TOLERANCE;
    struct rig *rig = rig_new(bench, n_cols, 8, "%s product %u x %u", format->name, width, n_cols);
    product(rig, id, width, false);
    compare_products(rig, width, tolerance);

    rig = rig_new(bench, n_cols, 8, "%s gate %u x %u", format->name, width, n_cols);
    struct op gate = {.kind = OP_GATE};
    for (uint32_t i = 0; i < 4; i += 2) {
        gate.weights[i] = rig_matrix(rig, i && width % 2 ? other : id, width, n_cols);
        gate.weights[i + 1] = width % 2 ? rig_vector(rig, width) : HANDLE_NONE;
    }
    rig_op(rig, gate);
    compare_products(rig, width, width % 2 ? mixed_tolerance : tolerance);

    rig = rig_new(bench, n_cols, 8, "%s fused products %u x %u", format->name, width, n_cols);
    const uint32_t first = product(rig, id, width, true), second = product(rig, other, width, true);
    const uint32_t third = product(rig, id, width, false);
    uint32_t sum = RIG_OP(rig, OP_ADD, .inputs = {first, second});
    sum = RIG_OP(rig, OP_ADD, .inputs = {sum, third});
    const uint32_t last = product(rig, id, width, true);
    RIG_OP(rig, OP_ADD, .inputs = {sum, last});
    compare_products(rig, width, mixed_tolerance);
}

void check_products(struct bench *bench) {
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++) {
        const struct format *format = format_get(id);
        if (!bench_has_format(bench, id))
            continue;
        check_format(bench, format, 37, 3 * format->block_size);
        check_format(bench, format, bench->is_brief ? 16 : 136, 4352 + format->block_size);
    }
    /* Enough blocks for the larger kinds, and an input that shared memory cannot hold. */
    const uint32_t sizes[][2] = {{bench->is_brief ? 1700 : 70001, 256}, {400, 512}, {16, 20736}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const uint32_t width = sizes[i][0] * (i == 1 && !bench->is_brief ? 20 : 1);
        struct rig *rig = rig_new(bench, sizes[i][1], 8, "a product of %u rows", width);
        product(rig, FORMAT_Q4_K, width, true);
        for (uint32_t n_rows = 1; n_rows < 200; n_rows += 129) {
            rig_rows(rig, 0, n_rows);
            draw_exact_input(rig);
            rig_compare(rig, width, HALF_TOLERANCE);
        }
        rig_free(rig);
    }
}

static void compare_rows(struct rig *rig, uint32_t width) {
    for (uint32_t n_rows = 1; n_rows < (rig->bench->is_brief ? 50 : 200); n_rows *= 5) {
        for (uint32_t row = 0; row < n_rows; row++) {
            rig_rows(rig, row % 2, 1);
            if (row % 3 == 0)
                rig_output(rig, 0, 0);
        }
        rig_compare(rig, width, FLOAT_TOLERANCE);
    }
    rig_free(rig);
}

void check_rows(struct bench *bench) {
    static const uint32_t norms[][2] = {{7, 7}, {576, 576}, {9000, 9000}, {1280, 80}};
    for (size_t i = 0; i < COUNT_OF(norms); i++) {
        const uint32_t width = norms[i][0], length = norms[i][1];
        struct rig *rig = rig_new(bench, width, 8, "norm of %u in %u, add and pick", length, width);
        uint32_t x =
            RIG_OP(rig, OP_NORM, .weights = {rig_vector(rig, length)}, .norm.epsilon = 0.01F);
        x = RIG_OP(rig, OP_ADD, .inputs = {0, x});
        if (i % 2)
            RIG_OP(rig, OP_PICK, .inputs = {x});
        compare_rows(rig, width);
    }
    struct rig *routed = rig_new(bench, 300, 8, "routes");
    RIG_OP(routed, OP_ROUTE, .route.n_used = 7);
    compare_rows(routed, 7); /* the weights and the numbers, each by themselves */
    struct rig *capped = rig_new(bench, 300, 8, "a cap");
    RIG_OP(capped, OP_CAP, .cap.limit = 0.7F);
    compare_rows(capped, 300);
    for (uint32_t count = 1; count <= 300; count += 299) {
        struct rig *rig = rig_new(bench, 900, 8, "slices, and gates of %u", count);
        const uint32_t x = RIG_OP(rig, OP_SLICE, .slice = {.period = 90, .first = 7, .count = 30});
        const uint32_t gate =
            RIG_OP(rig, OP_SLICE, .slice = {.period = 900, .first = 11, .count = count});
        const uint32_t y =
            RIG_OP(rig, OP_MODULATE, .inputs = {x, gate}, .modulate.function = MODULATE_SILU);
        RIG_OP(rig, OP_MODULATE, .inputs = {y, gate}, .modulate.function = MODULATE_SIGMOID);
        compare_rows(rig, 300);
    }
    for (uint32_t id = 0; id < ACTIVATION_COUNT; id++) {
        struct rig *rig = rig_new(bench, 16, 8, "activation %u", id);
        uint32_t x = 0;
        for (int i = 0; i < 3; i++) /* up to where a limit counts */
            x = RIG_OP(rig, OP_ADD, .inputs = {x, x});
        const uint32_t gate = rig_matrix(rig, FORMAT_F32, 200, 16);
        const uint32_t up = rig_matrix(rig, FORMAT_F32, 200, 16);
        RIG_OP(rig, OP_GATE, .inputs = {x}, .weights = {gate, 0, up}, .gate.activation = id);
        rig_rows(rig, 0, 3);
        rig_compare(rig, 200, FLOAT_TOLERANCE);
        rig_free(rig);
    }
    for (uint32_t n_zeros = 0; n_zeros <= 112; n_zeros += 56) {
        struct rig *rig = rig_new(bench, 400, 8, "%u zeros of padding", n_zeros);
        RIG_OP(rig, OP_PAD, .weights = {rig_matrix(rig, FORMAT_F16, 16, 512)},
               .pad.n_before = n_zeros);
        compare_rows(rig, 512);
    }
    for (uint32_t i = 0; i < 4; i++) {
        const uint32_t pairing = i % 2 ? ROPE_HALVES : ROPE_ADJACENT, n_pairs = i < 2 ? 40 : 13;
        struct rig *rig = rig_new(bench, 400, 8, "rope %u with %u pairs", pairing, n_pairs);
        rig_rope(rig, pairing, 16, 8);
        RIG_OP(rig, OP_ROPE, .rope.index = rig_rope(rig, pairing, 80, n_pairs));
        compare_rows(rig, 400);
    }
    struct rig *rig = rig_new(bench, 400, 8, "a rope that follows its sequence's length");
    RIG_OP(rig, OP_ROPE,
           .rope = {.index = rig_rope(rig, ROPE_HALVES, 80, 30), .follows_length = true});
    struct rope *slower = &rig->segment.ropes[rig_rope(rig, ROPE_HALVES, 80, 30)];
    for (uint32_t i = 0; i < slower->n_pairs; i++)
        slower->frequencies[i] /= 3;
    rig_rows(rig, 0, 4);
    rig_rows(rig, 1, 4);
    for (uint32_t row = 4; row < 8; row++)
        rig->rows[row].is_long = true;
    rig_compare(rig, 400, FLOAT_TOLERANCE);
    rig_free(rig);
}

/* One product of two halves is exact, so both sides round the same keys and values into the cache.
 */
static void compare_heads(struct rig *rig, uint32_t width, double tolerance) {
    for (uint32_t row = 0; row < rig->step.n_rows; row++)
        rig->input[row] = half_to_float(half_from_float(rig->input[row]));
    rig_compare(rig, width, tolerance);
}

/* Leaves NaN in the pages that are handed out first, as an earlier sequence might. */
static void spoil_pages(struct rig *rig) {
    const uint32_t n_rows = rig->bench->is_brief ? PAGE_TOKENS : RIG_MAX_ROWS;
    rig_rows(rig, 0, n_rows);
    for (uint32_t row = 0; row < n_rows; row++)
        rig->input[row] = NAN;
    rig_run(rig);
    rig_forget(rig);
    random_floats(&rig->seed, rig->input, n_rows, 1);
}

static void check_heads(struct bench *bench, uint32_t format, uint32_t n_heads, uint32_t n_kv_heads,
                        uint32_t size, uint32_t window) {
    struct rig *rig = rig_new(bench, 1, 96, "attention of %u on %u heads of %u in %s, window %u",
                              n_heads, n_kv_heads, size, format_get(format)->name, window);
    const uint32_t width = n_heads * size;
    const bool is_in_halves = format != FORMAT_F32 && (size == 64 || size == 128 || size == 256);
    const double tolerance = is_in_halves ? HALF_TOLERANCE : FLOAT_TOLERANCE;
    struct op attention = {.kind = OP_ATTENTION,
                           .attention = {.scale = 2 / sqrtf((float)size), .window = window}};
    if (window) {
        attention.weights[0] = rig_vector(rig, n_heads);
        rig->segment.limits.n_sequences = 8;
        rig->segment.limits.n_ring_pages = bench->is_brief ? 2 : 9;
    }
    attention.state = rig_cache(rig, format, n_kv_heads, size);
    for (uint32_t i = 0; i < 3; i++)
        attention.inputs[i] = product(rig, FORMAT_F16, i ? n_kv_heads * size : width, true);
    rig_op(rig, attention);
    spoil_pages(rig);
    for (uint32_t step = 0; step < (bench->is_brief ? 9 : 36); step++) {
        rig_rows(rig, 0, step % 6 < 3 ? 1 : 19);
        for (uint32_t sequence = 1; step % 6 == 3 && sequence < 6; sequence++)
            rig_rows(rig, sequence, 1);
        if (step == 5) {
            rig_fork(rig, 1, 6);
            rig_rows(rig, 6, 2);
        }
        compare_heads(rig, width, tolerance);
    }
    rig_fork(rig, 0, 7);
    for (uint32_t n_rows = 70; n_rows < (bench->is_brief ? 100 : 500); n_rows += 190) {
        rig_rows(rig, 7, n_rows);
        rig_rows(rig, 1, 33);
        compare_heads(rig, width, tolerance);
    }
    rig_swap(rig, attention.state, window ? STATE_RING : STATE_PAGED, 7);
    rig_rows(rig, 7, 1);
    compare_heads(rig, width, tolerance);
    rig_free(rig);
}

void check_attention(struct bench *bench) {
    static const uint32_t shapes[][3] = {{14, 2, 128}, {9, 3, 64},  {3, 3, 16},
                                         {20, 1, 80},  {2, 1, 256}, {4, 2, 512}};
    static const uint32_t brief_shapes[][3] = {
        {3, 1, 128}, {1, 1, 256}, {4, 2, 64}, {3, 3, 16}, {1, 1, 288}};
    for (size_t i = 0; i < (bench->is_brief ? COUNT_OF(brief_shapes) : COUNT_OF(shapes)); i++) {
        const uint32_t *shape = bench->is_brief ? brief_shapes[i] : shapes[i];
        check_heads(bench, FORMAT_F16, shape[0], shape[1], shape[2], 0);
        check_heads(bench, FORMAT_F32, shape[0], shape[1], shape[2], 0);
        if (shape[2] % 32 == 0)
            check_heads(bench, FORMAT_Q8_0, shape[0], shape[1], shape[2], 0);
    }
    check_heads(bench, FORMAT_F16, 4, 2, 64, 7);
    check_heads(bench, FORMAT_F32, 4, 2, 16, 7);
    check_heads(bench, FORMAT_Q8_0, 2, 1, 128, 50);
    check_heads(bench, FORMAT_F16, 2, 1, bench->is_brief ? 32 : 256, 50);
}

/* Rows of distinct logits, of many ties, of one value, with -infinity, and with NaN too. */
static void draw_logits(struct rig *rig, float *row, uint32_t kind) {
    for (uint32_t i = 0; i < rig->segment.input_width; i++) {
        const float logit = 20 * random_float(&rig->seed);
        const float masked = i && logit < 0 ? -INFINITY : logit;
        row[i] =
            (float[]){logit, roundf(logit), -3, masked, i && logit > 15 ? NAN : masked}[kind % 5];
    }
}

static bool same_logits(const struct step_result *gpu, const struct step_result *cpu) {
    if (gpu->n_values != cpu->n_values || gpu->n_ids != cpu->n_ids ||
        memcmp(gpu->ids, cpu->ids, gpu->n_ids * sizeof *gpu->ids) != 0)
        return false;
    for (size_t i = 0; i < gpu->n_values; i++) {
        const float a = gpu->values[i], b = cpu->values[i];
        if (a != b && !(isnan(a) && isnan(b)) && !(fabsf(a - b) <= FLOAT_TOLERANCE * fabsf(b)))
            return false;
    }
    return true;
}

void check_logits(struct bench *bench) {
    static const uint32_t widths[] = {5, 1500, 8193, 152064}, ks[] = {1, 40, 0, 1024};
    enum { N_OUTPUTS = 20, N_NAMED = 3, FIRST_TOKEN = 1000 };
    for (size_t i = 0; i < COUNT_OF(widths) - bench->is_brief; i++) {
        struct rig *rig = rig_new(bench, widths[i], 4, "the best of %u logits", widths[i]);
        RIG_OP(rig, OP_PICK, .inputs = {0});
        rig->step.port = PORT_LOGITS;
        rig->segment.first_token = FIRST_TOKEN;
        int32_t named_ids[N_OUTPUTS * N_NAMED];
        rig->step.named_ids = named_ids;
        for (uint32_t round = 0; round < (bench->is_brief ? 1 : 3); round++) {
            for (size_t n = 0; n < COUNT_OF(named_ids); n++)
                named_ids[n] = (int32_t)(FIRST_TOKEN + random_below(&rig->seed, widths[i]));
            for (uint32_t row = 0; row < N_OUTPUTS; row++) {
                const uint32_t k = min_size(ks[(row + round) % COUNT_OF(ks)], widths[i]);
                draw_logits(rig, rig->input + (size_t)row * widths[i], row);
                rig_rows(rig, 0, 1);
                rig_output(rig, k, k ? row / 3 % (N_NAMED + 1) : 0);
            }
            rig_run(rig);
            rig_expect(rig, same_logits(&rig->results[GPU], &rig->results[CPU]), "round %u differs",
                       round);
        }
        rig_free(rig);
    }
}

/* Each leaves the GPU usable. */
void check_refusals(struct bench *bench) {
    enum { FORMAT_Q8_1 = 9 }; /* for activations only */
    struct rig *rig = rig_new(bench, 64, 8, "refusals");
    struct backend *gpu = bench->backends[GPU];
    const struct state_shape terabytes = {.kind = STATE_PAGED,
                                          .formats = {FORMAT_F32, FORMAT_F32},
                                          .n_heads = 64,
                                          .key_size = MAX_HEAD_SIZE,
                                          .value_size = MAX_HEAD_SIZE,
                                          .n_blocks = MAX_PAGES};
    struct error err = {""};
    rig_expect(rig, !gpu->ops->state_new(gpu, &terabytes, &err), "a vast cache was made");
    rig_expect(rig, strstr(err.message, "out of GPU memory"), "it said \"%s\"", err.message);
    const struct weight_shape unknown = {WEIGHT_MATRIX, FORMAT_Q8_1, 64, 64};
    rig_expect(rig, !gpu->ops->weight_new(gpu, &unknown, &err), "a weight of Q8_1 was made");
    rig_expect(rig, strstr(err.message, "CUDA0 cannot run the type Q8_1"), "it said \"%s\"",
               err.message);
    product(rig, FORMAT_Q8_0, 64, false);
    compare_products(rig, 64, HALF_TOLERANCE);
}
