/* Attention in 16-bit integers. Sums wrap, as they may where a row is not finite. */
#include "kernels/elementary.h"
#include "kernels/half.h"
#include "kernels/lanes.h"
#include "kernels/scalar/scalar.h"

/* As the vector instruction: the second, if either is NaN. */
static float larger(float a, float b) {
    return a > b ? a : b;
}

static int32_t half_of(uint32_t pair, size_t which) {
    return (int16_t)(pair >> 16 * which);
}

static void round_row(const float *x, size_t size, struct short_row *row) {
    float squares[N_LANES] = {0}, largest = 0;
    for (size_t i = 0; i < size; i++) {
        squares[i % N_LANES] = fmaf(x[i], x[i], squares[i % N_LANES]);
        largest = larger(fabsf(x[i]), largest);
    }
    const float multiplier = short_row_start(row, lanes_sum(squares), largest);
    memset(row->pairs, 0, short_n_pairs(size) * sizeof *row->pairs);
    for (size_t i = 0; i < size; i++)
        row->pairs[i / SHORT_BLOCK * 16 + i % 16] |=
            (float_bits(fmaf(x[i], multiplier, SHORT_ROUNDER)) & 0xFFFF) << (i & 16);
}

static void decode(const struct format *format, const void *blocks, size_t size, float *out) {
    format->decode(blocks, size / SHORT_BLOCK, out);
}

static void score(const struct short_scoring *s) {
    for (size_t group = 0; group < s->n_groups; group++)
        for (size_t i = 0; i < s->n_rows; i++) {
            const struct short_row *row = s->rows[i];
            const uint32_t *queries = s->queries + group * s->n_pairs * GROUP_ROWS;
            uint32_t dots[GROUP_ROWS] = {0};
            for (size_t pair = 0; pair < s->n_pairs; pair++, queries += GROUP_ROWS)
                for (size_t lane = 0; lane < GROUP_ROWS; lane++)
                    dots[lane] +=
                        (uint32_t)(half_of(queries[lane], 0) * half_of(row->pairs[pair], 0)) +
                        (uint32_t)(half_of(queries[lane], 1) * half_of(row->pairs[pair], 1));
            float *out = s->scores[group][i];
            for (size_t lane = 0; lane < GROUP_ROWS; lane++)
                out[lane] = fmaf((float)(int32_t)dots[lane],
                                 s->steps[group * GROUP_ROWS + lane] * row->step,
                                 s->accumulate ? out[lane] : 0);
        }
}

static float weight_of(float score, float largest, float scale) {
    return elementary_exp(larger(SHORT_LEAST_EXPONENT, (score - largest) * scale));
}

static void weigh_head(const struct short_weighing *w, short_scores scores,
                       struct short_softmax *softmax, size_t lane) {
    float largest = softmax->largest[lane], total = 0, most = 0, bound = 0;
    for (size_t i = 0; i < w->n_rows; i++)
        largest = larger(scores[i][lane], largest);
    for (size_t i = 0; i < w->n_rows; i++) {
        const struct short_row *row = w->values[i];
        const float weight = weight_of(scores[i][lane], largest, w->scale);
        total += weight;
        bound = fmaf(weight, row->peak, bound);
        scores[i][lane] = weight * row->step;
        most = larger(scores[i][lane], most);
    }
    softmax->keeps[lane] = weight_of(softmax->largest[lane], largest, w->scale);
    softmax->totals[lane] = fmaf(softmax->totals[lane], softmax->keeps[lane], total);
    softmax->largest[lane] = largest;
    softmax->steps[lane] = larger(most * (1 / SHORT_MOST), bound * (1 / SHORT_MOST_SUM));

    const float multiplier = 1 / softmax->steps[lane];
    float running = 0;
    for (size_t i = 0; i < w->n_rows; i++) {
        const uint32_t before = float_bits(running + SHORT_ROUNDER);
        running = fmaf(scores[i][lane], multiplier, running);
        const uint32_t weight = float_bits(running + SHORT_ROUNDER) - before;
        uint32_t *pair = &softmax->weights[i / 2][lane];
        *pair = i % 2 ? *pair | weight << 16 : weight;
    }
}

static void weigh(const struct short_weighing *w) {
    for (size_t group = 0; group < w->n_groups; group++)
        for (size_t lane = 0; lane < GROUP_ROWS; lane++)
            weigh_head(w, w->scores[group], &w->softmax[group], lane);
}

static void sum(const struct short_summing *s) {
    for (size_t head = 0; head < s->n_heads; head++)
        for (size_t first = 0; first < s->size; first += 16) {
            const struct short_softmax *softmax = &s->softmax[head / GROUP_ROWS];
            const size_t lane = head % GROUP_ROWS;
            uint32_t dots[16] = {0};
            for (size_t i = 0; i < s->n_rows; i++) {
                const struct short_row *row = s->values[i];
                const uint32_t *pairs = row->pairs + first / SHORT_BLOCK * 16;
                const int32_t weight = half_of(softmax->weights[i / 2][lane], i % 2);
                for (size_t j = 0; j < 16; j++)
                    dots[j] += (uint32_t)(weight * half_of(pairs[j], first / 16 % 2));
            }
            float *out = s->sums + head * s->stride + first;
            for (size_t j = 0; j < 16; j++)
                out[j] = fmaf((float)(int32_t)dots[j], softmax->steps[lane],
                              s->accumulate ? out[j] * softmax->keeps[lane] : 0);
        }
}

static void rank(const struct short_ranking *r) {
    for (size_t i = 0; i < r->n_rows; i++) {
        float lanes[N_LANES] = {0};
        for (size_t group = 0; group < r->n_groups; group++)
            for (size_t lane = 0; lane < GROUP_ROWS; lane++)
                lanes[lane] = fmaf(larger(0, r->scores[group][i][lane]),
                                   r->weights[group * GROUP_ROWS + lane], lanes[lane]);
        r->ranks[i] = lanes_sum(lanes);
    }
}

void scalar_add_short_rows(struct kernels *kernels) {
    kernels->shorts = (struct short_kernels){.round = round_row,
                                             .decode = decode,
                                             .score = score,
                                             .weigh = weigh,
                                             .sum = sum,
                                             .rank = rank};
}
