/* Times whole steps on the host's clock, transfers included, against the card's copy bandwidth. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "kernels/format.h"
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/model.h"

enum { N_SAMPLES = 33, N_PROMPT_SAMPLES = 5, TOP_K = 40, DEPTH = 4096 };

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *seconds, size_t n) {
    qsort(seconds, n, sizeof *seconds, compare_seconds);
    return seconds[n / 2];
}

/* The median of steps that each add `n_rows` to each of `n_users` sequences from `first`. */
static double time_steps(struct rig *rig, uint32_t first, uint32_t n_users, uint32_t n_rows,
                         size_t n_samples) {
    double seconds[N_SAMPLES];
    for (size_t i = 0; i < n_samples; i++) {
        for (uint32_t user = first; user < first + n_users; user++) {
            rig_rows(rig, user, n_rows);
            rig_output(rig, rig->step.port == PORT_LOGITS ? TOP_K : 0, 0);
        }
        const double start = clock_seconds();
        rig_run(rig);
        seconds[i] = clock_seconds() - start;
    }
    return median(seconds, n_samples);
}

/* A chain of a 7B model's widest products, far larger than the GPU's cache. */
void time_products(struct bench *bench) {
    enum { NARROW = 4096, WIDE = 14336, N_PAIRS = 8 };
    struct bench alone = {.backends = {bench->backends[GPU]}};
    const double bandwidth = copy_bandwidth();
    printf("%-6s %12s %8s %14s %16s\n", "format", "1 row, GB/s", "of copy", "8 rows, GB/s",
           "512 rows, TFLOPS");
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++) {
        const struct format *format = format_get(id);
        if (!bench_has_format(bench, id))
            continue;
        struct rig *rig = rig_new(&alone, NARROW, 64, "%s", format->name);
        for (uint32_t i = 0; i < 2 * N_PAIRS; i++)
            RIG_OP(rig, OP_MATMUL, .inputs = {i},
                   .weights = {rig_matrix(rig, id, i % 2 ? NARROW : WIDE, i % 2 ? WIDE : NARROW)});
        RIG_OP(rig, OP_PICK, .inputs = {2 * N_PAIRS});
        const double bytes = (double)rig->weight_bytes;
        const double one = bytes / time_steps(rig, 0, 1, 1, N_SAMPLES);
        const double eight = bytes / time_steps(rig, 0, 1, 8, N_SAMPLES);
        const double flops = 4.0 * N_PAIRS * NARROW * WIDE * RIG_MAX_ROWS /
                             time_steps(rig, 0, 1, RIG_MAX_ROWS, N_PROMPT_SAMPLES);
        printf("%-6s %12.0f %7.0f%% %14.0f %16.0f\n", format->name, one / 1e9,
               100 * one / bandwidth, eight / 1e9, flops / 1e12);
        rig_free(rig);
    }
}

/* Of a dense model's products for a prompt, with those of one input as one. */
static double blas_prompt_seconds(const struct model_shape *m) {
    const int width = (int)m->width, ffn_width = (int)m->ffn_width,
              q_width = (int)(m->n_heads * m->head_size);
    const int kv_width = (int)(m->n_kv_heads * m->head_size);
    return m->n_layers * (blas_seconds(q_width + 2 * kv_width, width, RIG_MAX_ROWS) +
                          blas_seconds(width, q_width, RIG_MAX_ROWS) +
                          blas_seconds(2 * ffn_width, width, RIG_MAX_ROWS) +
                          blas_seconds(width, ffn_width, RIG_MAX_ROWS));
}

static void time_model(const struct bench *bench, const struct model_shape *shape,
                       uint64_t gibibytes) {
    struct bench alone = {.backends = {bench->backends[GPU]}};
    if (alone.backends[GPU]->info.free_bytes < gibibytes << 30) {
        printf("skipped: %s needs %d GiB of free GPU memory\n", shape->name, (int)gibibytes);
        return;
    }
    const double bandwidth = copy_bandwidth();
    struct rig *rig = model_new(&alone, shape, 320);
    const double bytes = (double)rig->weight_bytes;
    const double token = time_steps(rig, 0, 1, 1, N_SAMPLES);
    printf("%s, %.2f GB: %.0f tokens/s, %.0f GB/s, %.1f%% of the copy bandwidth\n", shape->name,
           bytes / 1e9, 1 / token, bytes / token / 1e9, 100 * bytes / token / bandwidth);
    printf("  tokens/s in all, by users:");
    static const uint32_t user_counts[] = {2, 4, 8, 16, 32, 64};
    for (size_t i = 0; i < COUNT_OF(user_counts); i++)
        printf("  %u: %.0f", user_counts[i],
               user_counts[i] / time_steps(rig, 0, user_counts[i], 1, N_SAMPLES / 3));
    rig_forget(rig);
    double prompts[N_PROMPT_SAMPLES];
    for (uint32_t i = 0; i < N_PROMPT_SAMPLES; i++)
        prompts[i] = time_steps(rig, 32 + i, 1, RIG_MAX_ROWS, 1);
    const double prompt = median(prompts, N_PROMPT_SAMPLES);
    printf("\n  a prompt of %d: %.0f tokens/s\n", RIG_MAX_ROWS, RIG_MAX_ROWS / prompt);
    if (blas_seconds && !shape->n_experts)
        printf("  which is %.1f%% of cuBLAS's rate for its products alone, in F16\n",
               100 * blas_prompt_seconds(shape) / prompt);
    time_steps(rig, 40, 1, RIG_MAX_ROWS, DEPTH / RIG_MAX_ROWS);
    const double deep_token = time_steps(rig, 40, 1, 1, N_SAMPLES);
    printf("  after %d tokens: %.0f tokens/s, and a prompt at %.0f\n", DEPTH, 1 / deep_token,
           RIG_MAX_ROWS / time_steps(rig, 40, 1, RIG_MAX_ROWS, 1));
    rig_free(rig);
}

void time_dense(struct bench *bench) {
    const struct model_shape shape = {"Qwen2.5-7B's shape in Q4_K_M", FORMAT_Q4_K, FORMAT_Q6_K,
                                      SIZES(28, 3584, 18944, 28, 4, 128, 152064),
                                      .has_biases = true};
    time_model(bench, &shape, 7);
}

void time_mixture(struct bench *bench) {
    const struct model_shape shape = {"Qwen3-30B-A3B's shape in Q4_K_M",
                                      FORMAT_Q4_K,
                                      FORMAT_Q6_K,
                                      SIZES(48, 2048, 768, 32, 4, 128, 151936),
                                      .has_head_norms = true,
                                      .n_experts = 128,
                                      .n_used = 8};
    time_model(bench, &shape, 21);
}

void time_hybrid(struct bench *bench) {
    const struct model_shape shape = {"Qwen3.5-35B-A3B's shape in Q4_K_M",
                                      FORMAT_Q4_K,
                                      FORMAT_Q6_K,
                                      SIZES(40, 2048, 512, 16, 2, 256, 248320),
                                      .has_head_norms = true,
                                      .n_experts = 256,
                                      .n_used = 8,
                                      .n_key_heads = 16};
    time_model(bench, &shape, 34);
}
