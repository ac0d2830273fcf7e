/* Threads that share out numbered tasks. The caller of pool_run is thread 0.
 *
 * Each thread starts on a run of consecutive tasks, so that it streams through memory, and then
 * takes what others have left. A job ends with its tasks, so a thread that the system has put aside
 * holds nobody up unless it is inside one. An idle thread spins briefly and then sleeps. */
#pragma once

#include <stddef.h>

#include "engine/exec/cpu/cores.h"

enum { POOL_MAX_THREADS = 512 };

struct pool;

/* `cores` outlives the pool. Each thread has `scratch_bytes` of its own. */
struct pool *pool_new(uint32_t n_threads, const struct cores *cores, size_t scratch_bytes,
                      struct error *err);
void pool_free(struct pool *pool);

typedef void pool_task(const void *job, size_t index, void *scratch);

/* Runs tasks 0 to n_tasks - 1 on the first `n_threads` threads, and returns when all are done. */
void pool_run(struct pool *pool, uint32_t n_threads, size_t n_tasks, pool_task *task,
              const void *job);

/* Since it was made. Any thread may ask. */
uint64_t pool_tasks_run(const struct pool *pool);
