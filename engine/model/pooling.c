#include "engine/model/pooling.h"

#include <math.h>

#include "engine/model/classifier.h"
#include "engine/model/spec.h"

bool pooling_of_model(const struct model *model, enum pooling *pooling, struct error *err) {
    const struct model_key key = model_key(model, "pooling_type");
    int64_t type = POOLING_NONE;
    if (!gguf_get_integer(model->file, key.text, &type, err))
        return false;
    if (type < POOLING_NONE || type > POOLING_RANK)
        return fail(err,
                    "%s is %lld, which is not mean (1), first-token (2), last-token (3) or rank "
                    "(4) pooling",
                    key.text, (long long)type);
    *pooling = !type && model_has_classifier(model) ? POOLING_RANK : (enum pooling)type;
    return true;
}

struct pooled_tokens pooling_tokens(const struct model *model, enum pooling pooling,
                                    size_t n_tokens) {
    if (pooling == POOLING_RANK)
        pooling = model->info.is_encoder ? POOLING_FIRST : POOLING_LAST;
    if (pooling != POOLING_FIRST)
        return (struct pooled_tokens){.n_read = n_tokens,
                                      .n_pooled = pooling == POOLING_MEAN ? n_tokens : 1};
    const size_t n_read = model->info.is_encoder ? n_tokens : 1;
    return (struct pooled_tokens){.n_read = n_read, .n_pooled = 1, .n_trailing = n_read - 1};
}

void pooling_normalise(float *vector, size_t size, int norm) {
    float most = 0; /* as a double, this loop crashes GCC 12 for Arm */
    for (size_t i = 0; i < size; i++)
        most = fabsf(vector[i]) > most ? fabsf(vector[i]) : most;
    const double largest = most;
    double sum = 0;
    if (norm < 0 || largest == 0)
        return;
    for (size_t i = 0; norm > 0 && i < size; i++)
        sum += pow(fabsf(vector[i]) / largest, norm);
    const double length = largest * (norm ? pow(sum, 1.0 / norm) : 1.0 / 32760);
    for (size_t i = 0; i < size; i++)
        vector[i] = (float)(vector[i] / length);
}
