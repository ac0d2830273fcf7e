/* A layer's experts, from any of the layouts that checkpoints have, as GGUF's three stacks. */
#pragma once

#include "engine/convert/manifest.h"

/* The prefixes are such as "model.layers.3." and "blk.3.". */
MUST_CHECK bool experts_plan(struct manifest *manifest, const char *source_prefix,
                             const char *target_prefix, struct error *err);
