/* BERT: an encoder, whose norms follow its sums and which learns a row for each position.
 *
 *  x = norm(token + position + type)
 *  x = norm(x + attention(x))      x = norm(x + down gelu(up x))      in each layer
 *
 * The classifier of a reranker is in engine/model/classifier.h. */
#include "engine/arch/blocks.h"
#include "engine/model/classifier.h"
#include "kernels/numbers.h"

enum { USUAL_SEPARATOR = 102, MAX_ENCODER_WIDTH = 1 << 13 };

static uint32_t norm(struct builder *b, uint32_t x, const char *name) {
    return build_layer_norm(b, x, name, b->model->info.width, b->model->norm_epsilon);
}

static uint32_t attention(struct builder *b, uint32_t x) {
    uint32_t qkv[3];
    block_qkv(b, x, qkv);
    return block_heads_out(b, build_pick(b, build_attention(b, qkv[0], qkv[1], qkv[2])),
                           b->spec.attention.head_size);
}

static uint32_t ffn(struct builder *b, uint32_t x) {
    struct matrix up = matrix_by_rows(b, "ffn_up", b->spec.ffn.width, b->dense_rows, 1);
    struct matrix down = matrix_by_columns(b, "ffn_down", b->spec.ffn.width, b->dense_rows, 1);
    up.bias_name = up.name;
    down.bias_name = down.name;
    x = build_activate(b, build_matmul(b, x, up), function_alone(FUNCTION_GELU), 0);
    return build_matmul(b, x, down);
}

static uint32_t layer(struct builder *b, uint32_t x) {
    b->axis = AXIS_KV_HEADS;
    x = b->layer == 0 ? norm(b, x, "/token_embd_norm") : x;
    const uint32_t attended = b->parts[AXIS_KV_HEADS].count ? attention(b, x) : NO_PART;
    x = norm(b, block_add(b, build_pick(b, x), attended), "attn_output_norm");
    b->axis = AXIS_FFN;
    return norm(b, block_add(b, x, b->dense_rows.count ? ffn(b, x) : NO_PART), "layer_output_norm");
}

/* The last layer ends in a norm already, but a segment's output cannot be its input. */
static uint32_t finish(struct builder *b, uint32_t x) {
    const uint32_t width = b->model->info.width;
    return x ? x : build_slice(b, x, width, (struct range){0, width});
}

/* Only a reranker is given pairs. In any other model's text, a [SEP] starts no second type. */
static bool read_types(struct model *model, struct error *err) {
    static const char name[] = "token_types.weight";
    const struct gguf_tensor *types = gguf_find_tensor(model->file, name);
    model->encoder.separator = -1;
    if (!types)
        return true;
    const uint32_t n_types = (uint32_t)min_size(max_size(types->dims[1], 1), MAX_WIDTH);
    model->encoder.types = model_tensor(model->file, name, model->info.width, n_types, 1, err);
    if (!model->encoder.types || n_types == 1 || !model_has_classifier(model))
        return model->encoder.types;
    model->encoder.separator = USUAL_SEPARATOR;
    return gguf_get_integer(model->file, "tokenizer.ggml.seperator_token_id",
                            &model->encoder.separator, err);
}

static bool adjust(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    const struct model_key key = model_key(model, "attention.causal");
    bool is_causal = false;
    if (!gguf_get_bool(model->file, key.text, &is_causal, err))
        return false;
    if (is_causal)
        return fail(err, "%s is not supported: a bert model's tokens see later ones too", key.text);
    if (info->width > MAX_ENCODER_WIDTH)
        return fail(err, "it is %u wide, but a bert model may be %d at most", info->width,
                    MAX_ENCODER_WIDTH);
    info->longest_sequence = (uint32_t)min_size(info->trained_context, MAX_STEP_ROWS);
    model->encoder.positions = model_tensor(model->file, "position_embd.weight", info->width,
                                            info->trained_context, 1, err);
    return model->encoder.positions && read_types(model, err);
}

static bool add_row(const struct gguf_tensor *table, size_t index, float *row, struct error *err) {
    float addend[MAX_ENCODER_WIDTH];
    if (!model_read_row(table, index, addend, err))
        return false;
    for (size_t i = 0; i < table->dims[0]; i++)
        row[i] += addend[i];
    return true;
}

static bool look_up(const struct model *model, const int32_t *text, size_t position, float *row,
                    struct error *err) {
    const struct encoder_spec *spec = &model->encoder;
    bool is_second = false;
    for (size_t i = 0; spec->separator >= 0 && i < position && !is_second; i++)
        is_second = text[i] == spec->separator;
    return (!spec->types || add_row(spec->types, is_second, row, err)) &&
           add_row(spec->positions, position, row, err);
}

#define READ_BY_THE_MASTER                                                           \
    PATTERNS("position_embd.weight", "token_types.weight", "cls.weight", "cls.bias", \
             "cls.output.weight", "cls.output.bias")

const struct architecture bert_architecture = {
    .name = "bert",
    .traits = IS_ENCODER | HAS_DENSE_FFN | HAS_LAYER_BIASES | HAS_NO_ROPE,
    .keys = PATTERNS("attention.causal"),
    .unused_tensors = READ_BY_THE_MASTER,
    .tables = READ_BY_THE_MASTER,
    .layer = layer,
    .finish = finish,
    .adjust = adjust,
    .look_up = look_up,
};
