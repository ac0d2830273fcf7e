#include "engine/model/classifier.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/spec.h"

#define OUTPUT "cls.output.weight"

struct dense {
    float *weights; /* its rows, and then a bias for each; NULL if the file has none */
    uint32_t n_rows;
};

struct classifier {
    const struct model *model;
    struct dense pooler, output;
    const struct gguf_value *labels; /* optional */
};

bool model_has_classifier(const struct model *model) {
    return gguf_find_tensor(model->file, OUTPUT);
}

static bool read_tensor(const struct model *model, const char *name, uint32_t n_cols,
                        uint32_t n_rows, float *out, struct error *err) {
    const struct gguf_tensor *tensor = model_tensor(model->file, name, n_cols, n_rows, 1, err);
    for (size_t row = 0; tensor && row < n_rows; row++)
        if (!model_read_row(tensor, row, out + row * n_cols, err))
            return false;
    return tensor;
}

static bool read_dense(const struct model *model, const char *name, const char *bias,
                       struct dense *dense, struct error *err) {
    const uint32_t width = model->info.width, n_rows = dense->n_rows;
    if (!gguf_find_tensor(model->file, name))
        return true;
    if (!model_tensor(model->file, name, width, n_rows, 1, err))
        return false;
    dense->weights = calloc(n_rows, ((size_t)width + 1) * sizeof *dense->weights);
    return (dense->weights || fail_no_memory(err)) &&
           read_tensor(model, name, width, n_rows, dense->weights, err) &&
           (!gguf_find_tensor(model->file, bias) ||
            read_tensor(model, bias, n_rows, 1, dense->weights + (size_t)n_rows * width, err));
}

static bool read_classifier(struct classifier *classifier, struct error *err) {
    const struct model *model = classifier->model;
    const struct gguf_tensor *output = gguf_find_tensor(model->file, OUTPUT);
    if (!output)
        return fail(err, "it cannot rerank, as it has no classifier (the tensor " OUTPUT ")");
    if (output->dims[1] < 1 || output->dims[1] > model->info.width)
        return fail(err, "its classifier has %zu classes, but must have from 1 to %u",
                    output->dims[1], model->info.width);
    classifier->pooler.n_rows = model->info.width;
    classifier->output.n_rows = (uint32_t)output->dims[1];
    classifier->labels =
        gguf_find_value(model->file, model_key(model, "classifier.output_labels").text);
    return read_dense(model, "cls.weight", "cls.bias", &classifier->pooler, err) &&
           read_dense(model, OUTPUT, "cls.output.bias", &classifier->output, err);
}

struct classifier *classifier_new(const struct model *model, struct error *err) {
    struct classifier *classifier = calloc(1, sizeof *classifier);
    if (!classifier) {
        error_set(err, "out of memory");
        return NULL;
    }
    classifier->model = model;
    if (read_classifier(classifier, err))
        return classifier;
    error_prefix(err, "%s", gguf_path(model->file));
    classifier_free(classifier);
    return NULL;
}

void classifier_free(struct classifier *classifier) {
    if (!classifier)
        return;
    free(classifier->pooler.weights);
    free(classifier->output.weights);
    free(classifier);
}

size_t classifier_n_classes(const struct classifier *classifier) {
    return classifier->output.n_rows;
}

struct gguf_string classifier_label(const struct classifier *classifier, size_t index) {
    const struct gguf_value *labels = classifier->labels;
    return labels && labels->type == GGUF_STRING && index < labels->count
               ? labels->strings[index]
               : (struct gguf_string){.data = ""};
}

bool classifier_lacks_pooler(const struct classifier *classifier) {
    return classifier->model->info.is_encoder && !classifier->pooler.weights;
}

static void multiply(const struct dense *dense, const float *x, size_t width, float *out) {
    for (size_t row = 0; row < dense->n_rows; row++) {
        double sum = dense->weights[dense->n_rows * width + row];
        for (size_t i = 0; i < width; i++)
            sum += (double)dense->weights[row * width + i] * x[i];
        out[row] = (float)sum;
    }
}

static void softmax(float *scores, size_t count) {
    double most = scores[0], sum = 0;
    for (size_t i = 1; i < count; i++)
        most = scores[i] > most ? scores[i] : most; /* GCC 12 for Arm crashes on fmax here */
    for (size_t i = 0; i < count; i++)
        sum += exp(scores[i] - most);
    for (size_t i = 0; i < count; i++)
        scores[i] = (float)(exp(scores[i] - most) / sum);
}

bool classifier_apply(const struct classifier *classifier, float *state, struct error *err) {
    const struct model_info *info = &classifier->model->info;
    float *pooled = malloc(info->width * sizeof *pooled);
    if (!pooled)
        return fail_no_memory(err);
    memcpy(pooled, state, info->width * sizeof *pooled);
    if (classifier->pooler.weights) {
        multiply(&classifier->pooler, state, info->width, pooled);
        for (size_t i = 0; i < info->width; i++)
            pooled[i] = tanhf(pooled[i]);
    }
    multiply(&classifier->output, pooled, info->width, state);
    free(pooled);
    if (!info->is_encoder)
        softmax(state, classifier->output.n_rows);
    for (size_t i = 0; i < classifier->output.n_rows; i++)
        if (!isfinite(state[i]))
            return fail(err, "a score is not a number, so the classifier's weights are damaged");
    return true;
}
