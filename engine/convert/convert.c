#include "engine/convert/convert.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "engine/convert/folder.h"
#include "engine/convert/generation.h"
#include "engine/convert/metadata.h"
#include "engine/convert/tensors.h"
#include "engine/convert/vocabulary.h"
#include "engine/gguf/identify.h"
#include "engine/quantise/mix.h"

enum format_id convert_type_format(enum convert_type type) {
    static const enum format_id formats[CONVERT_AUTO] = {
        [CONVERT_F32] = FORMAT_F32,
        [CONVERT_F16] = FORMAT_F16,
        [CONVERT_BF16] = FORMAT_BF16,
        [CONVERT_Q8_0] = FORMAT_Q8_0,
    };
    return formats[type];
}

const char *convert_type_name(enum convert_type type) {
    return format_get(convert_type_format(type))->name;
}

bool convert_find_type(const char *name, enum convert_type *type) {
    for (enum convert_type known = 0; known < CONVERT_AUTO; known++)
        if (strcasecmp(name, convert_type_name(known)) == 0) {
            *type = known;
            return true;
        }
    return false;
}

bool convert_reads_file(const char *name) {
    for (size_t file = 0; file < FILE_COUNT; file++)
        if (strcmp(name, folder_file_names[file]) == 0)
            return true;
    return false;
}

static struct folder folder_of(const struct convert_job *job) {
    return (struct folder){.path = job->folder, .encoding = job->encoding};
}

/* A writer that is never finished leaves no file, and the conversion itself gives the notices. */
bool convert_check_settings(const struct convert_job *job, struct error *err) {
    struct config config;
    struct gguf_writer *writer = config_read(&config, folder_of(job), job->name, err)
                                     ? gguf_writer_new(job->output, err)
                                     : NULL;
    const bool ok = writer && vocabulary_write(folder_of(job), job->name, &config, writer,
                                               &(struct observer){0}, err);
    gguf_writer_free(writer);
    config_free(&config);
    return ok;
}

static bool check_folder(const char *folder, struct error *err) {
    struct stat status;
    if (stat(folder, &status) != 0)
        return fail(err, "%s", strerror(errno));
    return S_ISDIR(status.st_mode) ||
           fail(err, "this is a file; name the folder that holds config.json and the weights");
}

static void tell_limits(const struct manifest *manifest, const struct observer *observer) {
    const struct config *config = manifest->config;
    if (config->windowed_layers.size && config->window < config->context)
        observer_notice(observer,
                        "Shoal applies this model's sliding window of %zu tokens, but llama.cpp "
                        "ignores it",
                        config->window);
    if (config->window_period > config->n_layers)
        observer_notice(
            observer,
            "every layer has a sliding window; Shoal runs such a model, but llama.cpp may not");
    if (config->delta.key_size != config->delta.value_size)
        observer_notice(observer, "linear_key_head_dim and linear_value_head_dim differ; Shoal "
                                  "runs such a model, but llama.cpp does not");
    if (*manifest->nextn_problem.message)
        observer_notice(observer, "the mtp layer, which only drafts tokens, is left out: %s",
                        manifest->nextn_problem.message);
    if (manifest->has_nextn_layer && manifest->nextn_notice)
        observer_notice(observer, "%s", manifest->nextn_notice);
    if (config->is_multimodal)
        observer_notice(observer, "only the text model is converted, so it will not take images");
    if (manifest->lacks_output && config->pooling == POOLING_NONE)
        observer_notice(observer, "there is no lm_head.weight, so the model will give embeddings "
                                  "but no useful text");
}

static void write_general(const struct manifest *manifest, struct gguf_writer *writer) {
    gguf_writer_add_string(writer, "general.architecture", manifest->config->family->architecture);
    gguf_writer_add_string(writer, "general.type", "model");
    const char *mix = manifest->has_mxfp4 ? "MXFP4_MOE" : convert_type_name(manifest->type);
    gguf_writer_add_u32(writer, "general.file_type", mix_find(mix)->file_type);
    gguf_writer_add_u32(writer, "general.quantization_version", 2);
}

static bool write_model(const struct convert_job *job, const struct manifest *manifest,
                        struct gguf_writer *writer, const struct observer *observer,
                        struct error *err) {
    char *folder = job->name ? NULL : realpath(job->folder, NULL);
    const char *name = folder ? strrchr(folder, '/') + 1 : job->name;
    tell_limits(manifest, observer);
    write_general(manifest, writer);
    const bool ok =
        metadata_write(manifest, writer, err) &&
        generation_write(folder_of(job), writer, observer, err) &&
        vocabulary_write(folder_of(job), name, manifest->config, writer, observer, err) &&
        manifest_write(manifest, writer, observer, err) && gguf_writer_finish(writer, err);
    free(folder);
    return ok;
}

/* Release the plan even if this fails. */
static bool plan(const struct convert_job *job, const struct file_start *starts, size_t n_starts,
                 struct config *config, struct manifest *manifest, struct error *err) {
    *manifest = (struct manifest){.config = config, .type = job->type};
    if (config_read(config, folder_of(job), job->name, err))
        manifest->weights = safetensors_open(folder_of(job), starts, n_starts, err);
    return manifest->weights && tensors_plan(manifest, err);
}

static void release(struct config *config, struct manifest *manifest) {
    manifest_free(manifest);
    safetensors_free(manifest->weights);
    config_free(config);
}

bool convert_check_headers(const struct convert_job *job, const struct file_start *starts,
                           size_t n_starts, struct error *err) {
    struct config config;
    struct manifest manifest;
    const bool ok = plan(job, starts, n_starts, &config, &manifest, err);
    release(&config, &manifest);
    return ok;
}

static bool convert_folder(const struct convert_job *job, struct gguf_writer *writer,
                           const struct observer *observer, struct error *err) {
    struct config config;
    struct manifest manifest;
    const bool ok = plan(job, NULL, 0, &config, &manifest, err) &&
                    write_model(job, &manifest, writer, observer, err);
    release(&config, &manifest);
    return ok;
}

bool convert_model(const struct convert_job *job, const struct observer *observer,
                   struct error *err) {
    struct gguf_writer *writer = NULL;
    /* No input is a GGUF file, so this also keeps the inputs safe, under any name or link. */
    if (check_folder(job->folder, err) && identify_as_replaceable(job->output, err))
        writer = gguf_writer_new(job->output, err);
    const bool ok = writer && convert_folder(job, writer, observer, err);
    gguf_writer_free(writer);
    return ok || fail_within(err, "converting %s", job->name ? job->name : job->folder);
}
