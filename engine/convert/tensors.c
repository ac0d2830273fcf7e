#include "engine/convert/tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/platform.h"

enum { NAME_BYTES = 64, STRIDE_BYTES = 4 << 20 };

struct step {
    struct gguf_tensor target;
    const struct safetensor *source;
    const struct encoder *encoder;
    bool is_interleaved;
};

/* Where a tensor is, in the source and in the GGUF file: "model.layers.3." and "blk.3.". */
struct prefixes {
    char source[NAME_BYTES / 2], target[NAME_BYTES / 2];
};

static const struct prefixes global = {"model.", ""};
static const struct tensor_rule embedding = {"embed_tokens", "token_embd", EXTENT_VOCAB,
                                             .columns = EXTENT_WIDTH};
static const struct tensor_rule final_norm = {"norm", "output_norm", EXTENT_NONE,
                                              .columns = EXTENT_WIDTH};
static const struct tensor_rule output = {"lm_head", "output", EXTENT_VOCAB,
                                          .columns = EXTENT_WIDTH};

/* A model that was saved without its head lacks the "model." in front. */
static struct safetensor *claim(struct tensor_plan *plan, const struct prefixes *prefixes,
                                const struct tensor_rule *rule, const char *suffix) {
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.%s", prefixes->source, rule->source, suffix);
    struct safetensor *source = safetensors_find(plan->weights, name);
    if (!source)
        source = safetensors_find(plan->weights, name + strlen(global.source));
    if (source)
        source->is_claimed = true;
    return source;
}

static bool add_step(struct tensor_plan *plan, struct step *step, enum extent rows,
                     enum extent columns, struct error *err) {
    const struct safetensor *source = step->source;
    const size_t n_rows = plan->config->extents[rows], n_columns = plan->config->extents[columns];
    if (!source->format)
        return fail(err, "%s has the type %s; only F32, F16 and BF16 can be converted",
                    source->name, gguf_quote_text(source->type).text);
    if (source->n_rows != n_rows || source->n_columns != n_columns)
        return fail(err, "%s is %zu x %zu, but config.json calls for %zu x %zu", source->name,
                    source->n_rows, source->n_columns, n_rows, n_columns);
    step->encoder = &encoders[rows == EXTENT_NONE ? CONVERT_F32 : plan->type];
    if (n_columns % format_get(step->encoder->format)->block_size != 0)
        step->encoder = &encoders[CONVERT_F16];
    struct gguf_tensor *target = &step->target;
    target->format = format_get(step->encoder->format);
    target->rank = rows == EXTENT_NONE ? 1 : 2;
    target->dims[0] = n_columns;
    target->dims[1] = n_rows;
    target->bytes = n_rows * format_bytes(target->format, n_columns);
    plan->source_bytes += source->bytes;
    plan->widest_row = max_size(plan->widest_row, n_columns);
    buffer_append(&plan->steps, step, sizeof *step);
    return !plan->steps.failed || fail_no_memory(err);
}

static bool plan_tensor(struct tensor_plan *plan, const struct prefixes *prefixes,
                        const struct tensor_rule *rule, const struct safetensor *weight,
                        struct error *err) {
    if (!weight)
        return fail(
            err,
            "the tensor %s%s.weight is missing; check that all the .safetensors files are there",
            rule == &output ? "" : prefixes->source, rule->source);
    struct step step = {.source = weight,
                        .is_interleaved =
                            rule->is_rotated && plan->config->family->interleaves_rope};
    snprintf(step.target.name, NAME_BYTES, "%s%s.weight", prefixes->target, rule->target);
    if (!add_step(plan, &step, rule->rows, rule->columns, err))
        return false;
    step.source = rule->may_have_bias ? claim(plan, prefixes, rule, "bias") : NULL;
    snprintf(step.target.name, NAME_BYTES, "%s%s.bias", prefixes->target, rule->target);
    return !step.source || add_step(plan, &step, EXTENT_NONE, rule->rows, err);
}

static bool plan_layers(struct tensor_plan *plan, struct error *err) {
    for (unsigned layer = 0; layer < plan->config->n_layers; layer++) {
        struct prefixes prefixes;
        snprintf(prefixes.source, sizeof prefixes.source, "model.layers.%u.", layer);
        snprintf(prefixes.target, sizeof prefixes.target, "blk.%u.", layer);
        for (const struct tensor_rule *rule = plan->config->family->layer; rule->source; rule++)
            if (!plan_tensor(plan, &prefixes, rule, claim(plan, &prefixes, rule, "weight"), err))
                return false;
    }
    return true;
}

static bool check_all_claimed(struct safetensors *weights, struct error *err) {
    size_t count;
    const struct safetensor *tensors = safetensors_all(weights, &count);
    /* Old checkpoints keep RoPE's frequencies, which follow from the config. */
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].is_claimed && !strstr(tensors[i].name, "rotary_emb."))
            return fail(err, "the tensor %s has no place in the model that config.json describes",
                        gguf_quote_text(tensors[i].name).text);
    return true;
}

static bool have_same_bytes(const struct safetensor *a, const struct safetensor *b) {
    bool same = a->format == b->format && a->bytes == b->bytes;
    for (size_t at = 0; same && at < a->bytes; at += STRIDE_BYTES) {
        const size_t size = min_size(STRIDE_BYTES, a->bytes - at);
        same = memcmp(a->data + at, b->data + at, size) == 0;
        platform_drop_file_pages(a->data + at, size);
        platform_drop_file_pages(b->data + at, size);
    }
    return same;
}

bool tensors_plan(struct tensor_plan *plan, struct error *err) {
    const struct safetensor *input = claim(plan, &global, &embedding, "weight");
    const struct safetensor *head = claim(plan, &global, &output, "weight");
    /* Of two tied matrices, a checkpoint may keep either or both. */
    bool is_tied = !json_is_false(json_object_get(plan->config->json, "tie_word_embeddings"));
    if (is_tied && !input)
        input = head;
    else if (is_tied && head)
        is_tied = have_same_bytes(input, head);
    if (plan->type == CONVERT_AUTO)
        plan->type = input && input->format == format_get(FORMAT_BF16) ? CONVERT_BF16 : CONVERT_F16;
    return plan_tensor(plan, &global, &embedding, input, err) && plan_layers(plan, err) &&
           plan_tensor(plan, &global, &final_norm, claim(plan, &global, &final_norm, "weight"),
                       err) &&
           (is_tied || plan_tensor(plan, &global, &output, head, err)) &&
           check_all_claimed(plan->weights, err);
}

void tensors_free(struct tensor_plan *plan) {
    buffer_free(&plan->steps);
}

void tensors_declare(const struct tensor_plan *plan, struct gguf_writer *writer) {
    const size_t n_divisors = plan->config->rope.n_divisors;
    const struct gguf_tensor divisors = {"rope_freqs.weight", format_get(FORMAT_F32), .rank = 1,
                                         .dims = {n_divisors}, .bytes = n_divisors * sizeof(float)};
    if (n_divisors)
        gguf_writer_add_tensor(writer, &divisors);
    for (size_t i = 0; i < BUFFER_COUNT(&plan->steps, struct step); i++)
        gguf_writer_add_tensor(writer, &BUFFER_ITEMS(&plan->steps, struct step)[i].target);
}

struct stream {
    const struct tensor_plan *plan;
    struct gguf_writer *writer;
    const struct observer *observer;
    float *values; /* one row */
    void *blocks;  /* the same, encoded */
    size_t done_bytes;
};

static bool check_range(const struct step *step, const float *values, size_t count,
                        struct error *err) {
    const float limit = step->encoder->limit;
    unsigned n_unfit = 0; /* counted without a branch, so that the loop vectorises */
    for (size_t i = 0; i < count; i++)
        n_unfit += !(fabsf(values[i]) < limit);
    if (n_unfit == 0)
        return true;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return fail(err, "%s holds NaN or infinity, so the weights are damaged",
                        step->source->name);
    return fail(err, "%s holds values too large for %s; convert to BF16 or F32 instead",
                step->source->name, step->target.format->name);
}

/* A head's outputs 2i and 2i+1 come from its outputs i and i + head_size/2. */
static size_t source_row(size_t row, size_t head_size) {
    const size_t within = row % head_size;
    return row - within + within / 2 + within % 2 * (head_size / 2);
}

static bool write_tensor(struct stream *stream, const struct step *step, struct error *err) {
    const struct safetensor *source = step->source;
    /* A bias is reordered like its matrix: as a column. */
    const size_t n_columns = step->is_interleaved && step->target.rank == 1 ? 1 : source->n_columns;
    const size_t row_bytes = format_bytes(source->format, n_columns);
    size_t dropped = 0;
    for (size_t row = 0, done = 0; done < source->bytes; row++) {
        const size_t from =
            step->is_interleaved ? source_row(row, stream->plan->config->head_size) : row;
        source->format->decode(source->data + from * row_bytes, n_columns, stream->values);
        if (!check_range(step, stream->values, n_columns, err))
            return false;
        step->encoder->encode(stream->values, n_columns, stream->blocks);
        if (!gguf_writer_write(stream->writer, stream->blocks,
                               format_bytes(step->target.format, n_columns), err))
            return false;
        done += row_bytes;
        if (done - dropped < STRIDE_BYTES && done < source->bytes)
            continue;
        platform_drop_file_pages(source->data, done);
        stream->done_bytes += done - dropped;
        dropped = done;
        if (!observer_progress(stream->observer, "converting", stream->done_bytes,
                               stream->plan->source_bytes, err))
            return false;
    }
    return true;
}

bool tensors_write(const struct tensor_plan *plan, struct gguf_writer *writer,
                   const struct observer *observer, struct error *err) {
    const struct rope_settings *rope = &plan->config->rope;
    struct stream stream = {plan, writer, observer,
                            .values = calloc(plan->widest_row, sizeof(float)),
                            .blocks = calloc(plan->widest_row, sizeof(float))};
    bool ok = (stream.values && stream.blocks) || fail_no_memory(err);
    if (ok && rope->n_divisors)
        ok = gguf_writer_write(writer, rope->divisors, rope->n_divisors * sizeof(float), err);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&plan->steps, struct step); i++)
        ok = write_tensor(&stream, &BUFFER_ITEMS(&plan->steps, struct step)[i], err);
    free(stream.values);
    free(stream.blocks);
    return ok;
}
