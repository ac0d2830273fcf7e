/* shoal quantize: a GGUF model to one with fewer bits. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/atomic_file.h"
#include "engine/base/units.h"
#include "engine/exec/cpu/pool.h"
#include "engine/quantise/quantise.h"
#include "engine/quantise/target.h"
#include "master/commands/command.h"
#include "master/terminal/job_view.h"

struct options {
    struct quantise_job job;
    const char *type;
};

static bool parse_format(const struct flag *flag, const char *text, void *field,
                         struct error *err) {
    (void)flag;
    const struct format **format = field;
    *format = target_find_format(text);
    return *format || fail(err, "\"%s\" is not a tensor type that can be written; use one of %s",
                           text, target_format_names().text);
}

#define FLAG_FORMAT(field) FLAG_CUSTOM(struct options, field, const struct format *, parse_format)
#define FLAG_THREADS FLAG_UINT(struct options, job.n_threads, 0, POOL_MAX_THREADS)

static const struct flag arguments[] = {
    {NULL, "IN", "the model, best in F16 or BF16; any part of a split one",
     FLAG_TEXT(struct options, job.input), .required = true},
    {NULL, "OUT", "the GGUF file to write", FLAG_TEXT(struct options, job.output),
     .required = true},
    {NULL, "TYPE", MIX_NAMES ", in any case. Q5_K, Q4_K and Q3_K mean their _M mixes",
     FLAG_TEXT(struct options, type)},
    {NULL, "THREADS", "as -t", FLAG_THREADS},
    {0},
};

static const struct flag rows[] = {
    {"-t, --threads", "N", "threads (default: the physical cores)", FLAG_THREADS},
    {"--pure", NULL, "give every matrix the same type, with no mix",
     FLAG_SWITCH(struct options, job.is_pure)},
    {"--output-tensor-type", "TYPE", "the output matrix's type, such as q8_0",
     FLAG_FORMAT(job.output_format)},
    {"--token-embedding-type", "TYPE", "the embedding matrix's type",
     FLAG_FORMAT(job.embedding_format)},
    {"--leave-output-tensor", NULL, "copy output.weight as it is",
     FLAG_SWITCH(struct options, job.leaves_output)},
    {"--dry-run", NULL, "print each tensor's type and size, and write nothing; needs no OUT",
     FLAG_SWITCH(struct options, job.is_dry_run)},
    {"--allow-requantize", NULL, "has no effect: a quantised source gets a warning, not a refusal",
     FLAG_IGNORED},
    {0},
};

/* llama-quantize lets OUT be left out, and a thread count would then pass for a type's number. */
static const char *type_name(const struct options *options) {
    if (options->type && !mix_find(options->job.output))
        return options->type;
    return options->job.is_dry_run ? options->job.output : NULL;
}

static bool check(const void *parsed, struct error *err) {
    const char *type = type_name(parsed);
    if (!type)
        return fail(err, "give the input, the output and the type, as in a.gguf b.gguf Q4_K_M");
    if (!mix_find(type))
        return fail(err, "cannot quantise to \"%s\"; use " MIX_NAMES, type);
    /* Without OUT, the word after the type is THREADS, which a dry run does not use. */
    const char *third = ((const struct options *)parsed)->type;
    return !third || third == type ||
           flag_parse_uint(&(struct flag){FLAG_THREADS}, third, &(uint32_t){0}, err) ||
           fail_within(err, "THREADS");
}

struct totals {
    bool is_dry_run;
    uint64_t source_bytes, bytes, n_values;
};

/* The table is a dry run's result, and otherwise a log. */
static void print_line(const struct totals *totals, const char *line) {
    if (totals->is_dry_run)
        puts(line);
    else
        terminal_notice("%s", line);
}

static void report(void *context, const struct quantised_tensor *tensor) {
    struct totals *totals = context;
    const struct gguf_tensor *source = tensor->source;
    totals->source_bytes += source->bytes;
    totals->bytes += tensor->bytes;
    totals->n_values += gguf_tensor_n_values(source);
    char error[64] = "", line[512];
    if (!totals->is_dry_run && tensor->format != source->format)
        snprintf(error, sizeof error, "  RMS error %.3e (%.2f%%)", tensor->rms_error,
                 tensor->rms > 0 ? 100 * tensor->rms_error / tensor->rms : 0);
    snprintf(line, sizeof line, "[%3zu/%zu] %-28s %5s -> %-5s %10s%s", tensor->index + 1,
             tensor->n_tensors, gguf_quote_text(source->name).text, source->format->name,
             tensor->format->name, units_size(tensor->bytes).text, error);
    print_line(totals, line);
}

struct precision {
    double bits; /* a weight; 0 unless the file is a model */
    bool is_quantised;
    int64_t file_type;
};

static struct precision read_precision(const char *path) {
    struct precision precision = {.file_type = -1};
    struct error ignored;
    struct gguf *file = gguf_open(path, &ignored);
    size_t n_tensors = 0, bytes = 0, n_values = 0;
    const struct gguf_tensor *tensors = file ? gguf_tensors(file, &n_tensors) : NULL;
    for (size_t i = 0; i < n_tensors; i++) {
        bytes += tensors[i].bytes;
        n_values += gguf_tensor_n_values(&tensors[i]);
        precision.is_quantised |= format_is_quantised(tensors[i].format);
    }
    if (n_values && gguf_get_integer(file, "general.file_type", &precision.file_type, &ignored))
        precision.bits = 8 * (double)bytes / (double)n_values;
    gguf_free(file);
    return precision;
}

/* With IN and OUT swapped, the original would give way to a copy of its own quantised form. A file
 * of the type that is asked for is the result of an earlier run. */
static bool check_order(const struct quantise_job *job, struct error *err) {
    const struct precision in = read_precision(job->input), out = read_precision(job->output);
    return !in.is_quantised || out.bits <= in.bits || out.file_type == job->mix->file_type ||
           fail(err,
                "%s has %.2f bits a weight and the input only %.2f, so it could not be made again "
                "and will not be overwritten. The input comes first; if the order is right, "
                "choose another name or delete that file",
                job->output, out.bits, in.bits);
}

static bool quantise(struct quantise_job job, struct error *err) {
    struct buffer target = {0};
    bool ok = (job.is_dry_run || check_order(&job, err)) &&
              atomic_file_follow_links(job.output, &target, err);
    job.output = buffer_text(&target);
    struct job_view view;
    job_view_start(&view);
    ok = ok && quantise_model(&job, &view.observer, err);
    job_view_end(&view);
    buffer_free(&target);
    return ok;
}

static bool run(const void *parsed, struct error *err) {
    struct quantise_job job = ((const struct options *)parsed)->job;
    struct totals totals = {.is_dry_run = job.is_dry_run};
    job.mix = mix_find(type_name(parsed));
    job.isa = getenv("SHOAL_ISA");
    job.report = report;
    job.context = &totals;
    if (!quantise(job, err))
        return false;
    char line[128];
    snprintf(line, sizeof line, "%s: %s -> %s, %.2f bits a weight", job.mix->name,
             units_size(totals.source_bytes).text, units_size(totals.bytes).text,
             8 * (double)totals.bytes / (double)totals.n_values);
    print_line(&totals, line);
    if (!job.is_dry_run)
        puts(job.output);
    return true;
}

const struct command quantize_command = {
    .name = "quantize",
    .summary = "rewrite a GGUF file with fewer bits for each weight",
    .usage = {"shoal quantize", "[options] IN OUT TYPE [THREADS]",
              "Quantises a model with llama-quantize's mixes of types, logs each tensor's error, "
              "and prints the new file's path.",
              (const struct flag_group[]){{"Arguments", arguments, 0}, {"Options", rows, 0}, {0}},
              "shoal quantize model-F16.gguf model-Q4_K_M.gguf Q4_K_M\n"
              "shoal quantize --dry-run model-F16.gguf Q3_K_M"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
