/* The back end's programs; see struct backend_ops. */
#pragma once

#include "engine/exec/cuda/gpu.h"

void *gpu_program_new(struct backend *backend, const struct program_source *source,
                      struct error *err);
bool gpu_program_run(struct backend *backend, void *state, const struct program_step *step,
                     uint32_t first_op, const float *input, struct step_result *result,
                     struct error *err);
void gpu_program_free(struct backend *backend, void *state);
