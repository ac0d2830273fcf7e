/* The FFNs of DeepSeek and of the families that follow it: some dense layers, and then a router,
 * experts, and shared experts without a gate. */
#pragma once

#include "engine/convert/keys.h"
#include "engine/convert/scope.h"

/* How a router's logits become scores, as GGUF numbers it. All but softmax choose with a bias. */
enum gating { GATING_SOFTMAX = 1, GATING_SIGMOID = 2, GATING_SQRT_SOFTPLUS = 4 };

struct mixture {
    enum gating gating;
    size_t n_dense_layers, n_shared, n_groups, n_used_groups;
    double scale;
    bool normalises;
    double limit; /* of the gate and up values; 0 for none */
};

/* Set `gating` first. It also reads the experts' sizes into the config. */
MUST_CHECK bool mixture_read(struct mixture *mixture, struct config *config, struct error *err);

/* The whole FFN of a layer, but for its norm. */
void mixture_plan(const struct mixture *mixture, const struct scope *at, size_t layer);

void mixture_add_keys(const struct mixture *mixture, struct keys *keys);

/* What a nextn layer of these families has besides the tensors of a layer. */
void mixture_plan_nextn_parts(const struct scope *at);

/* Their checkpoints have it as one more layer. `plan` adds all of it. */
void mixture_try_nextn(const struct scope *root, void (*plan)(const struct scope *at));
