/* What enters and leaves a segment: the residual stream, and the lanes of engine/model/spec.h. */
#pragma once

#include "engine/arch/builder.h"

/* The residual stream of the segment's input, with all of the model's streams. */
uint32_t lanes_enter(struct builder *builder);

/* A lane's value: the one in `builder->lanes`, or else that part of the input. */
uint32_t lanes_read(struct builder *builder, uint32_t lane);

/* `x`, and the lanes that enter the layer after the share's last. */
uint32_t lanes_leave(struct builder *builder, uint32_t x);

/* Whether the layer's attention makes a lane that leaves a tensor group. Every member hands on the
 * same activations, so each then makes all of that lane, even if it has no heads. */
bool lanes_must_make_whole(const struct builder *builder);
