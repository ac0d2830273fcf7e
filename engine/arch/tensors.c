#include "engine/arch/tensors.h"

#include <assert.h>
#include <fnmatch.h>
#include <stdio.h>

#include "engine/graph/shapes.h"
#include "kernels/numbers.h"

static_assert((MAX_LAYERS + 2) * HANDLES_PER_LAYER < HANDLE_LIMIT, "every layer has its handles");

struct tensor_name {
    char text[80];
};

static struct tensor_name full_name(const struct builder *b, const char *name, const char *suffix) {
    struct tensor_name full;
    if (b->layer != b->model->info.n_layers && *name != '/')
        snprintf(full.text, sizeof full.text, "blk.%u.%s%s", builder_block(b), name, suffix);
    else
        snprintf(full.text, sizeof full.text, "%s%s", name + (*name == '/'), suffix);
    return full;
}

static const struct gguf *file_of(const struct builder *b) {
    return builder_is_in_nextn(b) ? b->model->nextn_file : b->model->file;
}

const struct gguf_tensor *builder_find_tensor(const struct builder *b, const char *name) {
    return gguf_find_tensor(file_of(b), full_name(b, name, ".weight").text);
}

bool builder_ignores_tensor(const struct model *model, const char *name) {
    return fnmatch("*.input_scale", name, 0) == 0 ||
           patterns_match(model->architecture->unused_tensors, name);
}

static bool is_within(struct range range, uint32_t size) {
    return range.first <= size && range.count <= size - range.first;
}

static const struct gguf_tensor *find_checked(const struct builder *b, enum weight_kind kind,
                                              const struct matrix *part) {
    const uint32_t n = part->n_stacked ? part->n_stacked : 1;
    if (part->view.period)
        return model_tensor(file_of(b), part->name,
                            part->view.is_transposed ? part->n_rows / n : part->n_cols,
                            n * part->view.period, 1, b->err);
    return kind == WEIGHT_VECTOR
               ? model_tensor(file_of(b), part->name, part->n_cols / n, n, 1, b->err)
               : model_tensor(file_of(b), part->name, part->n_cols, part->n_rows / n, n, b->err);
}

static bool describe_weight(const struct builder *b, enum weight_kind kind,
                            const struct matrix *part, struct weight_source *source) {
    source->tensor = find_checked(b, kind, part);
    if (!source->tensor)
        return false;
    const struct format *format = source->tensor->format;
    if (part->view.is_transposed && format_id(format) != FORMAT_F32)
        format = format_get(FORMAT_F16);
    /* Where a cut falls inside a block of a matrix, both sides keep the block. */
    const uint32_t first_col = part->cols.first / format->block_size * format->block_size;
    const uint32_t n_cols =
        (uint32_t)round_up(part->cols.first + part->cols.count, format->block_size) - first_col;
    source->shape = (struct weight_shape){
        kind, kind == WEIGHT_VECTOR ? FORMAT_F32 : format_id(format), part->rows.count, n_cols};
    source->first_row = part->rows.first;
    source->first_col = first_col;
    source->view = part->view;
    if (!is_within(part->rows, part->n_rows) || !is_within(part->cols, part->n_cols) ||
        (kind == WEIGHT_VECTOR && n_cols != part->cols.count))
        return fail(b->err, "tensor %s cannot be cut where this share asks", part->name);
    return weight_shape_check(&source->shape, b->err) ||
           fail_within(b->err, "tensor %s", part->name);
}

uint32_t tensors_take_handle(struct builder *b, uint32_t *next) {
    b->failed = b->failed || !(*next <= (builder_place(b) + 1) * HANDLES_PER_LAYER ||
                               fail(b->err, "a share of layer %u has over %d weights", b->layer,
                                    HANDLES_PER_LAYER));
    return (*next)++;
}

static bool is_same_part(const struct weight_source *a, const struct weight_source *b) {
    return a->tensor == b->tensor && weight_source_kind(a) == weight_source_kind(b) &&
           a->first_row == b->first_row && a->shape.n_rows == b->shape.n_rows &&
           a->first_col == b->first_col && a->shape.n_cols == b->shape.n_cols;
}

/* Here `part.name` is the tensor's full name. A layer that names a part twice gets one weight. */
static struct weight_source add_weight(struct builder *b, enum weight_kind kind, struct matrix part,
                                       uint32_t n_interleaved) {
    struct weight_source source = {.n_interleaved = n_interleaved};
    b->failed = b->failed || !describe_weight(b, kind, &part, &source);
    if (b->failed)
        return (struct weight_source){.handle = HANDLE_NONE};
    const struct weight_source *all = BUFFER_ITEMS(&b->subgraph->weights, struct weight_source);
    for (size_t i = BUFFER_COUNT(&b->subgraph->weights, struct weight_source);
         i-- > 0 && (all[i].handle - 1) / HANDLES_PER_LAYER == builder_place(b);)
        if (is_same_part(&all[i], &source))
            return all[i];
    source.handle = tensors_take_handle(b, &b->next_weight);
    buffer_append(&b->subgraph->weights, &source, sizeof source);
    b->subgraph->weight_bytes += weight_shape_bytes(&source.shape);
    return source;
}

uint32_t tensors_add_vector(struct builder *b, struct vector vector) {
    const struct tensor_name name =
        full_name(b, vector.name, vector.suffix ? vector.suffix : ".weight");
    if (vector.is_optional && !gguf_find_tensor(file_of(b), name.text))
        return HANDLE_NONE;
    const struct matrix row = {.name = name.text,
                               .n_rows = 1,
                               .n_cols = vector.length,
                               .rows = {0, 1},
                               .cols =
                                   vector.own.count ? vector.own : (struct range){0, vector.length},
                               .n_stacked = vector.n_stacked};
    return add_weight(b, WEIGHT_VECTOR, row, vector.n_interleaved).handle;
}

/* Of the shares that cut a matrix by columns, only the first adds its bias. */
struct weight_source tensors_add_matrix(struct builder *b, struct matrix matrix, struct op *op,
                                        size_t place) {
    const struct tensor_name weight = full_name(b, matrix.name, ".weight");
    matrix.name = weight.text;
    const struct weight_source source = add_weight(b, WEIGHT_MATRIX, matrix, 0);
    op->weights[place] = source.handle;
    if (matrix.bias_name && matrix.cols.first == 0)
        op->weights[place + 1] =
            tensors_add_vector(b, (struct vector){.name = matrix.bias_name,
                                                  .suffix = ".bias",
                                                  .length = matrix.n_rows,
                                                  .own = matrix.rows,
                                                  .n_stacked = matrix.n_stacked,
                                                  .is_optional = true});
    return source;
}

/* An embedding's scale is left unread, and so refuses the file, since looking up a token would not
 * apply it. Only experts have one each. */
struct weight_source tensors_add_scaled(struct builder *b, struct matrix matrix, struct op *op,
                                        size_t place) {
    const struct weight_source source = tensors_add_matrix(b, matrix, op, place);
    struct vector scale = {
        .name = matrix.name, .suffix = ".scale", .length = 1, .is_optional = true};
    if (op->kind == OP_EXPERTS) {
        const uint32_t rows_of_each = matrix.n_rows / matrix.n_stacked;
        scale.length = matrix.n_stacked;
        scale.own =
            (struct range){matrix.rows.first / rows_of_each, matrix.rows.count / rows_of_each};
    }
    if (source.tensor != b->model->embedding)
        op->weights[SCALE_OF(place)] = tensors_add_vector(b, scale);
    return source;
}
