/* A layer's routed experts. GGUF has three tensors with a matrix for each expert. A checkpoint has
 * a module for each, or two tensors for all, as transformers 5 holds them. */
#pragma once

#include "engine/convert/scope.h"

/* `list` is their module, such as "mlp.experts.". Experts in FP4 become MXFP4, without loss. */
void experts_plan(const struct scope *at, const char *list);

/* The same, but that gate and up share a tensor. */
void experts_plan_fused(const struct scope *at, const char *list);

/* The router's matrix, from this module. */
void experts_plan_router(const struct scope *at, const char *source);

/* Qwen's router and experts, and its shared expert with a gate if config->shared_ffn is not 0. */
void experts_plan_qwen(const struct scope *at);
