/* One thread's task: some of a tensor's values, from the source file to their new bytes. */
#pragma once

#include "engine/quantise/quantise.h"
#include "kernels/kernels.h"

/* Blocks never span rows, so a piece need not keep to them. No format takes more than F64. */
enum { PIECE_VALUES = 1 << 15, PIECE_BYTES = PIECE_VALUES * sizeof(double) };

enum piece_fault { PIECE_SOUND, PIECE_UNREADABLE, PIECE_NOT_FINITE, PIECE_TOO_LARGE };

struct tensor_piece {
    const struct quantised_tensor *tensor;
    size_t first, n_values;
    enum piece_fault fault; /* unless it is sound, what follows is not set */
    double sum_squares, sum_squared_errors;
    _Alignas(float) uint8_t bytes[PIECE_BYTES];
};

struct piece_scratch {
    float values[PIECE_VALUES], rounded[PIECE_VALUES];
};

void piece_encode(struct tensor_piece *piece, const struct kernels *kernels,
                  struct piece_scratch *scratch);

/* Fails, naming the tensor, unless the piece is sound. */
MUST_CHECK bool piece_check(const struct tensor_piece *piece, struct error *err);
