/* Floats into Q4_0, Q4_1, Q5_0 and Q5_1. A block's line spans its extremes, with no search, which
 * gives the bytes that other GGUF writers give. */
#pragma once

#include "engine/quantise/grid.h"

grid_encoder span_blocks;
