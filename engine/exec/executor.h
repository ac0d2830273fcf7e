/* An executor holds one master's weights, states and segments on one back end, and runs its steps.
 *
 * It trusts nothing that it is given: whatever would leave a buffer or pass the memory limit is
 * refused, and the executor stays usable. Several executors may share a back end and a budget, as
 * long as one thread at a time calls into any of them. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/exec/weights.h"

struct executor;

/* `max_threads` caps a CPU's threads for this executor's steps; 0 means no cap. */
struct executor *executor_new(struct backend *backend, struct memory_budget *budget,
                              uint32_t max_threads, struct error *err);
void executor_free(struct executor *executor);

/* For the steps from now on. Once another thread sets `*is_abandoned`, one may stop halfway with an
 * empty result. Its changes to the tables hold, but its rows' state may be partly written. The flag
 * stays valid, and if set then set, while a step runs. */
void executor_watch(struct executor *executor, const atomic_bool *is_abandoned);

uint64_t executor_used_bytes(const struct executor *executor);

MUST_CHECK bool executor_add_weight(struct executor *executor, uint32_t handle,
                                    const struct weight_shape *shape, struct error *err);

/* Whole rows, as a GGUF file holds them. A segment can name a weight once all of it is written. */
MUST_CHECK bool executor_write_weight(struct executor *executor, uint32_t handle,
                                      uint32_t first_row, const void *rows, size_t bytes,
                                      struct error *err);
/* The same for any part that weight_write takes. `rows` has weight_part_bytes. */
MUST_CHECK bool executor_write_part(struct executor *executor, uint32_t handle,
                                    const struct weight_part *part, const void *rows,
                                    struct error *err);
/* Where the back end can, a write with NULL rows only counts a part as written, and a fill puts its
 * rows in place, just before or after. Several threads may fill while nothing else is done. */
bool executor_can_fill(const struct executor *executor);
void executor_fill_part(const struct executor *executor, uint32_t handle,
                        const struct weight_part *part, const void *rows);

/* See weights.h. The first does nothing unless the weight is whole. The second takes the place of
 * adding and writing one; it is false if no weight has that name, or the handle is not free. */
void executor_name_weight(struct executor *executor, uint32_t handle, const struct hash *name);
bool executor_share_weight(struct executor *executor, uint32_t handle, const struct hash *name);

/* Frees one weight, unless the executor has a segment, which might name it. */
void executor_drop_weight(struct executor *executor, uint32_t handle);

MUST_CHECK bool executor_add_state(struct executor *executor, uint32_t handle,
                                   const struct state_shape *shape, struct error *err);

/* For states that a segment reads, also while that is suspended. An export is appended to
 * `exported`. A transfer that is refused has changed nothing. */
MUST_CHECK bool executor_transfer(struct executor *executor, const struct transfer *transfer,
                                  struct buffer *exported, struct error *err);

/* The segment is copied. */
MUST_CHECK bool executor_add_segment(struct executor *executor, uint32_t handle,
                                     const struct segment *segment, struct error *err);

/* Frees every segment and state, and every weight but those with the `kept` handles, which are in
 * rising order. */
void executor_release(struct executor *executor, const uint32_t *kept, size_t n_kept);

/* The result is valid until that segment runs again. If it says "suspended", the segment takes only
 * executor_resume until it finishes. `step` and `input` are not needed after the call. */
MUST_CHECK bool executor_run(struct executor *executor, uint32_t segment, const struct step *step,
                             const float *input, size_t n_input, struct step_result *result,
                             struct error *err);
/* These two are for a suspended segment. After the second it takes a new step. */
size_t executor_sum_floats(const struct executor *executor, uint32_t segment);
void executor_abandon(struct executor *executor, uint32_t segment);
MUST_CHECK bool executor_resume(struct executor *executor, uint32_t segment, const struct sum *sum,
                                struct step_result *result, struct error *err);
