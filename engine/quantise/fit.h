/* Floats into the blocks of a K format, with a search for the scales and minimums. */
#pragma once

#include "engine/quantise/grid.h"

grid_encoder fit_blocks;
