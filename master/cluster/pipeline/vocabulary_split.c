#include "master/cluster/pipeline/vocabulary_split.h"

#include <math.h>

#include "kernels/numbers.h"

static bool holds(const struct vocabulary_part *part, int32_t token) {
    return (uint32_t)token - part->tokens.first < part->tokens.count;
}

bool vocabulary_part_ask(struct vocabulary_part *part, const struct step *step, struct error *err) {
    buffer_truncate(&part->outputs, 0);
    buffer_truncate(&part->named_ids, 0);
    for (size_t i = 0, at = 0; i < step->n_outputs; i++) {
        const struct step_output *whole = &step->outputs[i];
        struct step_output own = {.row = whole->row,
                                  .k = (uint32_t)min_size(whole->k, part->tokens.count),
                                  .n_named_ids = 0};
        for (const size_t end = at + whole->n_named_ids; at < end; at++)
            if (holds(part, step->named_ids[at])) {
                BUFFER_PUSH(&part->named_ids, int32_t, step->named_ids[at]);
                own.n_named_ids++;
            }
        buffer_append(&part->outputs, &own, sizeof own);
    }
    part->step = *step;
    part->step.outputs = BUFFER_ITEMS(&part->outputs, struct step_output);
    part->step.named_ids = BUFFER_ITEMS(&part->named_ids, int32_t);
    part->step.n_named_ids = (uint32_t)BUFFER_COUNT(&part->named_ids, int32_t);
    part->read = (struct step_result){0};
    return (!part->outputs.failed && !part->named_ids.failed) || fail_no_memory(err);
}

void vocabulary_part_clear(struct vocabulary_part *part) {
    buffer_free(&part->outputs);
    buffer_free(&part->named_ids);
}

/* One output of all the parts. */
struct merging {
    struct merged_logits *merged;
    struct vocabulary_part *parts, *end;
    size_t output;
};

static const float *values_of(const struct vocabulary_part *part) {
    return part->result->values + part->read.n_values;
}

static void merge_denominator(const struct merging *m) {
    double largest = -INFINITY, sum = 0;
    for (const struct vocabulary_part *part = m->parts; part < m->end; part++)
        largest = fmax(largest, *values_of(part));
    for (const struct vocabulary_part *part = m->parts; part < m->end; part++)
        sum += exp(*values_of(part) - largest);
    BUFFER_PUSH(&m->merged->values, float,
                (float)(isfinite(largest) ? largest + log(sum) : largest));
}

/* A tie goes to the earlier part, which has the lower ids. */
static void merge_next_best(const struct merging *m) {
    struct vocabulary_part *best = NULL;
    for (struct vocabulary_part *part = m->parts; part < m->end; part++)
        if (part->n_taken < part->step.outputs[m->output].k &&
            (!best || values_of(part)[1 + part->n_taken] > values_of(best)[1 + best->n_taken]))
            best = part;
    if (!best)
        return;
    BUFFER_PUSH(&m->merged->values, float, values_of(best)[1 + best->n_taken]);
    BUFFER_PUSH(&m->merged->ids, int32_t, best->result->ids[best->read.n_ids + best->n_taken++]);
}

static void merge_named(const struct merging *m, int32_t token) {
    for (struct vocabulary_part *part = m->parts; part < m->end; part++)
        if (holds(part, token))
            BUFFER_PUSH(&m->merged->values, float,
                        values_of(part)[1 + part->step.outputs[m->output].k + part->n_named++]);
}

bool merged_logits_fill(struct merged_logits *merged, const struct step *step,
                        struct vocabulary_part *parts, size_t n_parts, struct error *err) {
    struct merging m = {.merged = merged, .parts = parts, .end = parts + n_parts, .output = 0};
    buffer_truncate(&merged->values, 0);
    buffer_truncate(&merged->ids, 0);
    for (size_t n_named = 0; m.output < step->n_outputs; m.output++) {
        const struct step_output *output = &step->outputs[m.output];
        if (output->k)
            merge_denominator(&m);
        for (uint32_t i = 0; i < output->k; i++)
            merge_next_best(&m);
        for (uint32_t i = 0; i < output->n_named_ids; i++)
            merge_named(&m, step->named_ids[n_named++]);
        for (struct vocabulary_part *part = parts; part < m.end; part++) {
            const struct step_output *own = &part->step.outputs[m.output];
            if (output->k == 0)
                buffer_append(&merged->values, values_of(part), part->tokens.count * sizeof(float));
            part->read.n_values += step_output_values(own, part->tokens.count);
            part->read.n_ids += own->k;
            part->n_taken = part->n_named = 0;
        }
    }
    merged->result = (struct step_result){.suspended = false,
                                          .values = BUFFER_ITEMS(&merged->values, float),
                                          .ids = BUFFER_ITEMS(&merged->ids, int32_t),
                                          .n_values = BUFFER_COUNT(&merged->values, float),
                                          .n_ids = BUFFER_COUNT(&merged->ids, int32_t)};
    return (!merged->values.failed && !merged->ids.failed) || fail_no_memory(err);
}

void merged_logits_clear(struct merged_logits *merged) {
    buffer_free(&merged->values);
    buffer_free(&merged->ids);
}
