/* Paged attention on the CPU, against the formula in double precision. */
#include <math.h>

#include "kernels/nibbles.h"
#include "kernels/numbers.h"
#include "tests/random.h"
#include "tests/unit/cpu_executor.h"

/* A row is its own query and key. The first numbers of each key are its value. */
enum { HEAD_SIZE = 96, WIDTH = 2 * HEAD_SIZE, N_TOKENS = 600, N_PAGES = 12, SEGMENT = 1 };

static const struct setting {
    struct cache_formats formats;
    uint32_t value_size, window;
} settings[] =
    {
        {{FORMAT_F16, FORMAT_F16}, HEAD_SIZE, 0},   {{FORMAT_Q8_0, FORMAT_Q8_0}, HEAD_SIZE, 0},
        {{FORMAT_Q8_0, FORMAT_Q8_0}, HEAD_SIZE, 5}, {{FORMAT_F16, FORMAT_F16}, HEAD_SIZE, 290},
        {{FORMAT_Q4_0, FORMAT_Q4_0}, HEAD_SIZE, 0}, {{FORMAT_Q8_0, FORMAT_Q4_0}, 64, 5},
        {{FORMAT_Q4_0, FORMAT_F32}, 48, 290},       {{FORMAT_F16, FORMAT_Q8_0}, 32, 70},
},
  *setting;

struct rig {
    struct cpu_executor cpu;
    float keys[N_TOKENS][WIDTH], values[N_TOKENS][WIDTH]; /* `x`, rounded as the cache holds it */
    size_t out_width;
    float sinks[2];
    float x[N_TOKENS][WIDTH], out[N_TOKENS * WIDTH];
};

/* Rounds a head to Q4_0, and undoes the spreading with Hadamard's matrix as it is defined. */
static void round_to_nibbles(const float *x, const float *query, size_t n, float *out) {
    float spread[MAX_HEAD_SIZE], probe[MAX_HEAD_SIZE];
    if (query)
        nibbles_spread(memcpy(probe, query, n * sizeof *query), n);
    nibbles_spread(memcpy(spread, x, n * sizeof *x), n);
    for (float *block = spread; block < spread + n; block += 32) {
        uint8_t pairs[16];
        const float scale = half_to_float(
            half_from_float(nibbles_round(block, query ? probe + (block - spread) : NULL, pairs)));
        for (size_t i = 0; i < 32; i++) {
            const int nibble = i < 16 ? pairs[i] % 16 : pairs[i - 16] / 16;
            block[i] = (float)(nibble < 8 ? nibble : nibble - 16) * scale;
        }
    }
    size_t run = 32;
    while (n % (2 * run) == 0)
        run *= 2;
    for (size_t i = 0; i < n; i++) {
        double sum = 0;
        for (size_t j = 0; j < run; j++)
            sum += (__builtin_parityl(i & j) ? -1.0 : 1.0) * spread[i - i % run + j];
        out[i] = (float)(sum / sqrt((double)run));
    }
}

static void round_to_bytes(const float x[32], float out[32]) {
    float largest = 0;
    for (size_t i = 0; i < 32; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    const float scale = half_to_float(half_from_float(largest / 127));
    for (size_t i = 0; i < 32; i++)
        out[i] = rintf(x[i] * (127 / largest)) * scale;
}

static void round_for_cache(enum format_id format, const float *x, const float *query, size_t n,
                            float *out) {
    for (size_t i = 0; i < n; i++)
        out[i] = format == FORMAT_F16 ? half_to_float(half_from_float(x[i])) : x[i];
    for (size_t i = 0; format == FORMAT_Q8_0 && i < n; i += 32)
        round_to_bytes(x + i, out + i);
    if (format == FORMAT_Q4_0)
        round_to_nibbles(x, query, n, out);
}

static int setup(void **state) {
    const uint32_t window = setting->window, value_size = setting->value_size;
    static struct rig rig;
    struct error err;
    uint64_t seed = 0;
    cpu_executor_open(&rig.cpu);
    rig.out_width = (size_t)2 * value_size;
    rig.sinks[0] = window ? 9 : -INFINITY;
    rig.sinks[1] = window ? -1 : -INFINITY;
    struct op ops[] = {{.kind = OP_SLICE, .slice = {.period = HEAD_SIZE, .count = value_size}},
                       {.kind = OP_ATTENTION,
                        .inputs = {[ATTENTION_VALUES] = 1},
                        .weights = {window > 0},
                        .state = 1,
                        .attention = {.scale = 0.3F, .window = window}}};
    const struct segment segment = {
        .limits = {.n_rows = N_TOKENS, .n_outputs = 1, .n_sequences = 2, .n_pages = N_PAGES},
        .input_width = WIDTH,
        .outputs = {[PORT_RESIDUAL] = 2},
        .n_ops = 2,
        .ops = ops};
    const struct state_shape pages = {.kind = STATE_PAGED,
                                      .formats = setting->formats,
                                      .n_heads = 2,
                                      .key_size = HEAD_SIZE,
                                      .value_size = value_size,
                                      .n_blocks = N_PAGES};
    const struct weight_shape sinks = {WEIGHT_VECTOR, FORMAT_F32, 1, 2};
    assert_ok(executor_add_weight(rig.cpu.executor, 1, &sinks, &err) &&
                  executor_write_weight(rig.cpu.executor, 1, 0, rig.sinks, sizeof rig.sinks, &err),
              err);
    assert_ok(executor_add_state(rig.cpu.executor, 1, &pages, &err) &&
                  executor_add_segment(rig.cpu.executor, SEGMENT, &segment, &err),
              err);
    for (size_t i = 0; i < N_TOKENS; i++)
        random_floats(&seed, rig.x[i], WIDTH, 1);
    for (size_t i = 0; i < N_TOKENS; i++)
        for (size_t first = 0; first < WIDTH; first += HEAD_SIZE) {
            const float *head = rig.x[i] + first;
            round_for_cache(setting->formats.keys, head, head, HEAD_SIZE, rig.keys[i] + first);
            round_for_cache(setting->formats.values, head, NULL, value_size, rig.values[i] + first);
        }
    *state = &rig;
    return 0;
}

/* `step` brings any table changes and copies. */
static const float *run(struct rig *rig, struct step step, uint32_t sequence, uint32_t first,
                        uint32_t n_rows, const float *input) {
    struct step_row rows[N_TOKENS];
    for (uint32_t i = 0; i < n_rows; i++)
        rows[i] = (struct step_row){.sequence = (uint16_t)sequence, .position = first + i};
    step.rows = rows;
    step.n_rows = n_rows;
    struct step_result result;
    struct error err;
    assert_ok(executor_run(rig->cpu.executor, SEGMENT, &step, input, (size_t)n_rows * WIDTH,
                           &result, &err),
              err);
    return result.values;
}

/* Sequence 0 gets scattered pages, which earlier rows have filled with NaN. */
static void run_whole_prompt(struct rig *rig) {
    struct page_change changes[10];
    for (uint32_t i = 0; i < COUNT_OF(changes); i++)
        changes[i] = (struct page_change){0, i, i * 7 % 10};
    memset(rig->out, 0xFF, sizeof rig->out);
    run(rig, (struct step){.changes = changes, .n_changes = COUNT_OF(changes)}, 0, 0, N_TOKENS,
        rig->out);
    memcpy(rig->out, run(rig, (struct step){0}, 0, 0, N_TOKENS, *rig->x),
           N_TOKENS * rig->out_width * sizeof(float));
}

static void check_head(const struct rig *rig, size_t position, size_t first) {
    double sums[HEAD_SIZE] = {0}, total = exp((double)rig->sinks[first / HEAD_SIZE]);
    const size_t n_seen = min_size(setting->window ? setting->window : N_TOKENS, position + 1);
    const float *out =
        rig->out + position * rig->out_width + first / HEAD_SIZE * setting->value_size;
    for (size_t seen = position + 1 - n_seen; seen <= position; seen++) {
        double score = 0;
        for (size_t i = first; i < first + HEAD_SIZE; i++)
            score += rig->x[position][i] * (double)rig->keys[seen][i];
        total += exp(0.3 * score);
        for (size_t i = 0; i < setting->value_size; i++)
            sums[i] += exp(0.3 * score) * rig->values[seen][first + i];
    }
    for (size_t i = 0; i < setting->value_size; i++)
        assert_true(fabs(out[i] - sums[i] / total) < 1e-5);
}

static void attention_follows_its_formula_across_pages_and_spans(void **state) {
    run_whole_prompt(*state);
    for (size_t position = 0; position < N_TOKENS; position += position % 64 < 2 ? 1 : 61)
        for (size_t first = 0; first < WIDTH; first += HEAD_SIZE)
            check_head(*state, position, first);
}

static void any_chunking_gives_the_same_bits_over_stale_pages(void **state) {
    struct rig *rig = *state;
    static float stale[N_TOKENS][WIDTH];
    memset(stale, 0xFF, sizeof stale);
    run_whole_prompt(rig);
    for (uint32_t chunk = 1; chunk < 200; chunk = 3 * chunk + 2) {
        run(rig, (struct step){0}, 0, 0, N_TOKENS, *stale);
        for (uint32_t first = 0; first < N_TOKENS; first += chunk) {
            const uint32_t n_rows = (uint32_t)min_size(chunk, N_TOKENS - first);
            assert_memory_equal(run(rig, (struct step){0}, 0, first, n_rows, rig->x[first]),
                                rig->out + first * rig->out_width,
                                n_rows * rig->out_width * sizeof(float));
        }
    }
}

static void a_sequence_goes_on_from_a_shared_page_and_a_copied_one(void **state) {
    struct rig *rig = *state;
    run_whole_prompt(rig);
    const struct step fork = {.changes = (struct page_change[]){{1, 0, 0}, {1, 1, 11}},
                              .n_changes = 2,
                              .copies =
                                  &(struct page_copy){.kind = STATE_PAGED, .from = 7, .to = 11},
                              .n_copies = 1};
    assert_memory_equal(run(rig, fork, 1, 100, 9, rig->x[100]), rig->out + 100 * rig->out_width,
                        9 * rig->out_width * sizeof(float));
}

/* The squared error of a block in Q4_0 as files have it: the largest number becomes -8. */
static double plain_q4_0_error(const float x[32]) {
    double extreme = 0, error = 0;
    for (size_t i = 0; i < 32; i++)
        extreme = fabsf(x[i]) > fabs(extreme) ? x[i] : extreme;
    for (size_t i = 0; i < 32; i++)
        error += pow(x[i] - fmin(rint(x[i] * -8 / extreme), 7) * extreme / -8, 2);
    return error;
}

/* Our squared error over that, for bell-shaped numbers of which one in a head is larger. */
static double relative_error(float outlier) {
    enum { SIZE = 128 };
    uint64_t seed = 1;
    double ours = 0, plain = 0;
    for (size_t trial = 0; trial < 200; trial++) {
        float x[SIZE] = {0}, rounded[SIZE];
        for (size_t term = 0; term < (size_t)12 * SIZE; term++)
            x[term % SIZE] += random_float(&seed) / 2;
        x[trial % SIZE] += outlier;
        round_to_nibbles(x, NULL, SIZE, rounded);
        for (size_t i = 0; i < SIZE; i++)
            ours += pow(x[i] - rounded[i], 2);
        for (size_t i = 0; i < SIZE; i += 32)
            plain += plain_q4_0_error(x + i);
    }
    return ours / plain;
}

static void four_bits_lose_less_than_in_a_file(void **state) {
    (void)state;
    assert_true(relative_error(0) < 0.95);
    assert_true(relative_error(16) < 0.3);
}

static void a_key_is_rounded_to_suit_its_query(void **state) {
    (void)state;
    uint64_t seed = 1;
    double along[2] = {0}, overall[2] = {0};
    for (size_t trial = 0; trial < 400; trial++) {
        float key[64], query[64], rounded[64];
        random_floats(&seed, key, 64, 1);
        random_floats(&seed, query, 64, 1);
        for (size_t has_query = 0; has_query < 2; has_query++) {
            round_to_nibbles(key, has_query ? query : NULL, 64, rounded);
            double error = 0;
            for (size_t i = 0; i < 64; i++) {
                error += (double)(key[i] - rounded[i]) * query[i];
                overall[has_query] += pow(key[i] - rounded[i], 2);
            }
            along[has_query] += error * error;
        }
    }
    assert_true(along[1] < 0.2 * along[0]);
    assert_true(overall[1] < 1.1 * overall[0]);
}

static void four_bits_keep_zeros_and_pass_on_what_is_not_finite(void **state) {
    (void)state;
    const float oddities[] = {0, 1e-40F, NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(oddities); i++) {
        float x[32] = {[7] = oddities[i]}, rounded[32];
        round_to_nibbles(x, x, 32, rounded);
        assert_true(isfinite(x[7]) ? rounded[7] == 0 : isnan(rounded[7]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_follows_its_formula_across_pages_and_spans),
        cmocka_unit_test(any_chunking_gives_the_same_bits_over_stale_pages),
        cmocka_unit_test(a_sequence_goes_on_from_a_shared_page_and_a_copied_one),
    };
    const struct CMUnitTest roundings[] = {
        cmocka_unit_test(four_bits_lose_less_than_in_a_file),
        cmocka_unit_test(a_key_is_rounded_to_suit_its_query),
        cmocka_unit_test(four_bits_keep_zeros_and_pass_on_what_is_not_finite),
    };
    int n_failures = cmocka_run_group_tests(roundings, NULL, NULL);
    for (setting = settings; setting < settings + COUNT_OF(settings); setting++)
        n_failures += cmocka_run_group_tests(tests, setup, cpu_executor_teardown);
    return n_failures;
}
