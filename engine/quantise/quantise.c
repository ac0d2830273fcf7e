#include "engine/quantise/quantise.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "engine/gguf/identify.h"
#include "engine/gguf/split.h"
#include "engine/quantise/stream.h"
#include "kernels/numbers.h"

/* Keys that describe the source's file and not the model. The writer's alignment is the default. */
static const char *const replaced_keys[] = {
    "general.file_type", "general.quantization_version", "general.alignment", "split.no",
    "split.count",       "split.tensors.count",
};

static bool is_same_file(const char *left, const char *right) {
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static bool check_output(const struct quantise_job *job, const struct gguf *file,
                         struct error *err) {
    const size_t n_parts = gguf_part_count(file);
    struct buffer part = {0};
    bool ok = true, is_input = is_same_file(job->input, job->output);
    for (size_t i = 0; ok && !is_input && n_parts > 1 && i < n_parts; i++) {
        ok = split_find_part(job->input, i, n_parts, &part, err);
        is_input = ok && is_same_file(part.data, job->output);
    }
    buffer_free(&part);
    if (is_input)
        return fail(err, "%s is %sthe input, so it will not be overwritten; choose another name",
                    job->output, n_parts > 1 ? "a part of " : "");
    return ok && identify_as_replaceable(job->output, err);
}

static bool is_replaced(const struct gguf_value *value) {
    for (size_t i = 0; i < COUNT_OF(replaced_keys); i++)
        if (gguf_string_is(value->key, replaced_keys[i]))
            return true;
    return false;
}

static void write_header(const struct quantise_job *job, const struct gguf *file,
                         const struct quantise_plan *plan, struct gguf_writer *writer) {
    size_t n_values;
    const struct gguf_value *values = gguf_values(file, &n_values);
    for (size_t i = 0; i < n_values; i++)
        if (!is_replaced(&values[i]))
            gguf_writer_add_value(writer, &values[i]);
    gguf_writer_add_u32(writer, "general.quantization_version", 2);
    gguf_writer_add_u32(writer, "general.file_type", job->mix->file_type);
    for (size_t i = 0; i < plan->n_tensors; i++) {
        struct gguf_tensor target = *plan->tensors[i].source;
        target.format = plan->tensors[i].format;
        target.bytes = plan->tensors[i].bytes;
        gguf_writer_add_tensor(writer, &target);
    }
}

static bool write_model(const struct quantise_job *job, const struct gguf *file,
                        const struct quantise_plan *plan, const struct observer *observer,
                        struct error *err) {
    struct gguf_writer *writer = gguf_writer_new(job->output, err);
    if (!writer)
        return false;
    write_header(job, file, plan, writer);
    const bool is_written =
        gguf_writer_start(writer, err) && quantise_stream(job, plan, writer, observer, err);
    const bool ok =
        gguf_check_unchanged(file, err) && is_written && gguf_writer_finish(writer, err);
    gguf_writer_free(writer);
    return ok;
}

bool quantise_model(const struct quantise_job *job, const struct observer *observer,
                    struct error *err) {
    struct gguf *file = gguf_open(job->input, err);
    if (!file)
        return false;
    struct quantise_plan plan = {0};
    const bool ok = (job->is_dry_run || check_output(job, file, err)) &&
                    quantise_plan_make(&plan, job, file, observer, err) &&
                    (job->is_dry_run || write_model(job, file, &plan, observer, err));
    for (size_t i = 0; ok && job->is_dry_run && job->report && i < plan.n_tensors; i++)
        job->report(job->context, &plan.tensors[i]);
    free(plan.tensors);
    gguf_free(file);
    return ok || fail_within(err, "quantising %s", job->input);
}
