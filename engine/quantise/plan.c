#include "engine/quantise/plan.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/units.h"
#include "engine/quantise/target.h"
#include "kernels/numbers.h"

#define EMBEDDING "token_embd.weight"
#define LAYER_EMBEDDING "per_layer_token_embd.weight"
#define OUTPUT "output.weight"

/* Norms, routers, and the small tables of architectures that llama.cpp reads only as floats. */
static const char *const unquantised_names[] = {
    "*_norm.weight",
    "*ffn_gate_inp.weight",
    "*position_embd.weight",
    "token_types.weight",
    "*attn_rel_b.weight",
    "*ssm_conv1d*",
    "*shortconv.conv.weight",
    "*altup*",
    "*laurel*",
    "per_layer_model_proj.weight",
    "*time_mix_[agvw][012].weight",
    "*time_mix_decay_w[12].weight",
    "*time_mix_first.weight",
    "*time_mix_lerp_fused.weight",
    "*ffn_gate_tid2eid.weight",
    /* These are tiny, and an error in one changes a choice, or all that follows it. */
    "*ple_conv1d.weight",
    "*_compressor_ape.weight",
    "*indexer.proj.weight",
    "*indexer.[qk]_proj.weight",
    "*hc_*fn.weight",
    "*.hc_attn_inject.weight",
    "*.hc_ffn_inject.weight",
    "cls.output.weight",
};

static const struct {
    const char *pattern;
    enum role role;
} roles[] = {
    {"blk.*.attn_k.weight", ROLE_KEYS},
    {"blk.*.attn_v.weight", ROLE_VALUES},
    {"blk.*.attn_qkv.weight", ROLE_VALUES},
    {"blk.*.attn_kv_b.weight", ROLE_VALUES},
    {"blk.*.attn_output.weight", ROLE_ATTENTION_OUTPUT},
    {"blk.*.ffn_down*", ROLE_DOWN},
};

struct planner {
    const struct quantise_job *job;
    struct matrix_traits model; /* what all its matrices have in common */
    bool is_tied;               /* its embeddings then count as the output */
    size_t n_fallbacks, n_changed, n_quantised, n_requantised, n_requantised_mxfp4;
};

/* Of a key with one number for each layer, the first. An absent key leaves `out` as it is. */
static bool read_count(const struct gguf *file, struct gguf_string architecture, const char *name,
                       size_t *out, struct error *err) {
    char key[256];
    snprintf(key, sizeof key, "%.*s.%s", (int)min_size(architecture.size, sizeof key / 2),
             architecture.data, name);
    const struct gguf_value *value = gguf_find_value(file, key);
    int64_t number;
    if (!value || value->count == 0)
        return true;
    if (!gguf_integer_at(value, 0, &number, err))
        return false;
    *out = (size_t)number;
    return (number >= 0 && number <= UINT32_MAX) ||
           fail(err, "%s is out of range, so the file is damaged", gguf_quote_text(key).text);
}

static bool read_model(const struct gguf *file, struct matrix_traits *model, struct error *err) {
    struct gguf_string name = {"", 0};
    size_t n_heads = 0;
    if (!gguf_get_string(file, "general.architecture", &name, err) ||
        !read_count(file, name, "block_count", &model->n_layers, err) ||
        !read_count(file, name, "expert_count", &model->n_experts, err) ||
        !read_count(file, name, "attention.head_count", &n_heads, err))
        return false;
    size_t n_kv_heads = n_heads;
    if (!read_count(file, name, "attention.head_count_kv", &n_kv_heads, err))
        return false;
    model->heads_per_kv_head = n_kv_heads ? n_heads / n_kv_heads : 0;
    /* The llama of 80 layers whose heads share no keys is the 65B. */
    model->is_70b =
        model->n_layers == 80 &&
        (gguf_string_is(name, "qwen2") || (gguf_string_is(name, "llama") && n_heads != n_kv_heads));
    return true;
}

static bool is_quantisable(const struct gguf_tensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(unquantised_names); i++)
        if (fnmatch(unquantised_names[i], tensor->name, 0) == 0)
            return false;
    return fnmatch("*weight", tensor->name, 0) == 0 &&
           gguf_tensor_n_values(tensor) > tensor->dims[0];
}

static bool is_embedding(const struct gguf_tensor *tensor) {
    return strcmp(tensor->name, EMBEDDING) == 0 || strcmp(tensor->name, LAYER_EMBEDDING) == 0;
}

static struct matrix_traits traits_of(const struct planner *planner,
                                      const struct gguf_tensor *tensor) {
    struct matrix_traits matrix = planner->model;
    matrix.is_experts = tensor->dims[2] > 1 && !strstr(tensor->name, ".attn_");
    if (planner->is_tied ? is_embedding(tensor) : strcmp(tensor->name, OUTPUT) == 0)
        matrix.role = ROLE_OUTPUT;
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (fnmatch(roles[i].pattern, tensor->name, 0) == 0) {
            matrix.role = roles[i].role;
            matrix.layer = strtoul(tensor->name + strlen("blk."), NULL, 10);
        }
    return matrix;
}

static const struct format *wanted_format(const struct planner *planner,
                                          const struct gguf_tensor *tensor) {
    const struct quantise_job *job = planner->job;
    const bool is_output = strcmp(tensor->name, OUTPUT) == 0;
    if (!is_quantisable(tensor) || (is_output && job->leaves_output))
        return tensor->format;
    if (job->embedding_format && is_embedding(tensor))
        return job->embedding_format;
    const struct matrix_traits matrix = traits_of(planner, tensor);
    const struct format *usual = format_get(job->mix->usual);
    /* Only a mix treats a tied embedding as the output. */
    const bool is_mixed = !job->is_pure && format_is_quantised(usual);
    if (job->output_format && (is_output || (is_mixed && matrix.role == ROLE_OUTPUT)))
        return job->output_format;
    return is_mixed ? format_get(mix_choose(job->mix, &matrix)) : usual;
}

static bool plan_tensor(struct planner *planner, struct quantised_tensor *tensor,
                        struct error *err) {
    const struct gguf_tensor *source = tensor->source;
    const struct format *format = wanted_format(planner, source);
    planner->n_fallbacks += source->dims[0] % format->block_size != 0;
    while (source->dims[0] % format->block_size != 0)
        format = format_get(target_get(format)->fallback);
    tensor->format = format;
    tensor->bytes = format_bytes(format, gguf_tensor_n_values(source));
    planner->n_quantised += format_is_quantised(source->format);
    if (format == source->format)
        return true;
    planner->n_changed++;
    if (format_is_quantised(source->format) && format != format_get(FORMAT_F32)) {
        planner->n_requantised++;
        planner->n_requantised_mxfp4 += source->format == format_get(FORMAT_MXFP4);
    }
    return format_is_runnable(source->format) ||
           fail(err, "%s has the type %s, which cannot be read; start from an F16 or BF16 file",
                gguf_quote_text(source->name).text, source->format->name);
}

static void give_notices(const struct planner *planner, const struct observer *observer) {
    const size_t n_fallbacks = planner->n_fallbacks, n_requantised = planner->n_requantised;
    if (n_requantised)
        observer_notice(observer,
                        "warning: the source is already quantised, so %zu tensor%s will have its "
                        "error as well as the new type's; %s",
                        n_requantised, plural(n_requantised),
                        planner->n_requantised_mxfp4 == n_requantised
                            ? "the type MXFP4_MOE keeps MXFP4 experts as they are"
                            : "start from an F16 or BF16 file if there is one");
    if (planner->n_quantised && !planner->n_changed)
        observer_notice(observer,
                        "warning: the source is already quantised to %s, so it is only copied",
                        planner->job->mix->name);
    if (n_fallbacks)
        observer_notice(observer,
                        "%zu tensor%s will get a larger type, as the rows are no multiple of the "
                        "block size",
                        n_fallbacks, plural(n_fallbacks));
}

bool quantise_plan_make(struct quantise_plan *plan, const struct quantise_job *job,
                        const struct gguf *file, const struct observer *observer,
                        struct error *err) {
    struct planner planner = {.job = job, .is_tied = !gguf_find_tensor(file, OUTPUT)};
    const struct gguf_tensor *sources = gguf_tensors(file, &plan->n_tensors);
    if (plan->n_tensors == 0)
        return fail(err, "the file has no tensors");
    plan->tensors = calloc(plan->n_tensors, sizeof *plan->tensors);
    if (!plan->tensors)
        return fail_no_memory(err);
    if (!read_model(file, &planner.model, err))
        return false;
    for (size_t i = 0; i < plan->n_tensors; i++) {
        plan->tensors[i] = (struct quantised_tensor){&sources[i], i, .n_tensors = plan->n_tensors};
        if (!plan_tensor(&planner, &plan->tensors[i], err))
            return false;
    }
    give_notices(&planner, observer);
    return true;
}
