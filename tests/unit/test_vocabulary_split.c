/* Merged logits equal those of one node that has the whole vocabulary. */
#include <math.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/cluster/pipeline/vocabulary_split.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { N_VOCAB = 40, N_OUTPUTS = 4, N_NAMED = 5, N_PARTS = 3 };

struct answer {
    struct step_result result;
    float values[N_OUTPUTS * (1 + N_VOCAB + N_NAMED)];
    int32_t ids[N_OUTPUTS * N_VOCAB];
};

/* What step.h asks of a device, in the plainest way. */
static void answer_step(const struct step *step, float logits[][N_VOCAB], struct range tokens,
                        struct answer *answer) {
    float *value = answer->values;
    int32_t *id = answer->ids;
    for (size_t i = 0, n_named = 0; i < step->n_outputs; i++) {
        const float *own = logits[i] + tokens.first;
        const uint32_t k = step->outputs[i].k;
        double sum = 0;
        for (uint32_t t = 0; t < tokens.count; t++) {
            uint32_t rank = 0;
            for (uint32_t other = 0; other < tokens.count; other++)
                rank += own[other] > own[t] || (own[other] == own[t] && other < t);
            if (k == 0 || rank < k)
                value[k ? 1 + rank : t] = own[t];
            if (rank < k)
                id[rank] = (int32_t)(tokens.first + t);
            sum += exp((double)own[t]);
        }
        if (k)
            value[0] = (float)log(sum);
        for (uint32_t n = 0; n < step->outputs[i].n_named_ids; n++)
            value[1 + k + n] = logits[i][step->named_ids[n_named++]];
        value += step_output_values(&step->outputs[i], tokens.count);
        id += k;
    }
    answer->result = (struct step_result){.values = answer->values,
                                          .ids = answer->ids,
                                          .n_values = (size_t)(value - answer->values),
                                          .n_ids = (size_t)(id - answer->ids)};
}

static void check_round(uint64_t *seed, struct vocabulary_part *parts,
                        struct merged_logits *merged) {
    float logits[N_OUTPUTS][N_VOCAB];
    struct step_output outputs[N_OUTPUTS];
    int32_t named_ids[N_OUTPUTS * N_NAMED];
    struct step step = {.outputs = outputs, .named_ids = named_ids, .n_outputs = N_OUTPUTS};
    for (uint32_t i = 0; i < N_OUTPUTS; i++) {
        const uint32_t k = random_below(seed, 4) ? 1 + random_below(seed, N_VOCAB) : 0;
        outputs[i] = (struct step_output){i, k, k ? random_below(seed, N_NAMED + 1) : 0};
        for (uint32_t n = 0; n < outputs[i].n_named_ids; n++)
            named_ids[step.n_named_ids++] = (int32_t)random_below(seed, N_VOCAB);
        for (size_t t = 0; t < N_VOCAB; t++)
            logits[i][t] = (float)random_below(seed, 12); /* many ties */
    }
    struct error err;
    struct answer answers[N_PARTS], whole;
    for (size_t i = 0; i < N_PARTS; i++) {
        assert_ok(vocabulary_part_ask(&parts[i], &step, &err), err);
        answer_step(&parts[i].step, logits, parts[i].tokens, &answers[i]);
        parts[i].result = &answers[i].result;
    }
    answer_step(&step, logits, (struct range){0, N_VOCAB}, &whole);
    assert_ok(merged_logits_fill(merged, &step, parts, N_PARTS, &err), err);
    assert_int_equal(merged->result.n_values, whole.result.n_values);
    assert_int_equal(merged->result.n_ids, whole.result.n_ids);
    for (size_t i = 0; i < whole.result.n_ids; i++)
        assert_int_equal(merged->result.ids[i], whole.ids[i]);
    for (size_t i = 0; i < whole.result.n_values; i++)
        assert_true(fabsf(merged->result.values[i] - whole.values[i]) < 1e-5F);
}

static void parts_merge_into_the_whole(void **state) {
    (void)state;
    struct vocabulary_part parts[N_PARTS] = {
        {.tokens = {0, 3}}, {.tokens = {3, 25}}, {.tokens = {28, 12}}};
    struct merged_logits merged = {0};
    for (uint64_t seed = 0, round = 0; round < 500; round++)
        check_round(&seed, parts, &merged);
    for (size_t i = 0; i < N_PARTS; i++)
        vocabulary_part_clear(&parts[i]);
    merged_logits_clear(&merged);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(parts_merge_into_the_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
