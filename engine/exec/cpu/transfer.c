/* Blocks of state to and from the layout of transfers, which is the CPU's own but for the slots of
 * convolutions and pools. Those lie row by row here. */
#include "engine/exec/cpu/program.h"

enum { STRIP_BYTES = SLOT_STRIP * sizeof(float) };

bool cpu_state_copy(struct backend *backend, const struct block_copy *copy, struct error *err) {
    (void)backend, (void)err;
    const struct cpu_state *state = copy->state;
    char *block = state->data + copy->index * state->block_bytes;
    const bool is_in_rows = state->shape.kind == STATE_RECURRENT && !copy->is_of_delta_net;
    const size_t n_rows = is_in_rows ? state->shape.key_size : 1;
    const size_t run_bytes = is_in_rows ? STRIP_BYTES : state->block_bytes;
    const size_t row_bytes = state->block_bytes / n_rows;
    for (size_t at = 0, col = 0; col < row_bytes; col += run_bytes)
        for (size_t row = 0; row < n_rows; row++, at += run_bytes) {
            if (copy->from)
                memcpy(block + row * row_bytes + col, (const char *)copy->from + at, run_bytes);
            else
                memcpy((char *)copy->to + at, block + row * row_bytes + col, run_bytes);
        }
    return true;
}
