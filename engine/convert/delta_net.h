/* The tensors of one layer's gated delta net, in the order that GGUF has their heads in. */
#pragma once

#include "engine/convert/manifest.h"

MUST_CHECK bool delta_net_plan(struct manifest *manifest, const char *source_prefix,
                               const char *target_prefix, struct error *err);
