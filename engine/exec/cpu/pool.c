#include "engine/exec/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"

enum { APART_BYTES = 128, SPINS_PER_YIELD = 256 };
#define SPIN_SECONDS 300e-6 /* longer than the gap between two tokens of a local run */

struct member {
    /* Whoever takes this from above 0 owns task `end - n_unclaimed`, and may read the job. */
    alignas(APART_BYTES) _Atomic ptrdiff_t n_unclaimed;
    size_t end;

    alignas(APART_BYTES) _Atomic uint64_t n_tasks_run; /* only its own thread writes it */

    alignas(APART_BYTES) atomic_bool is_asleep;
    pthread_cond_t woken;
    struct thread thread;
    struct pool *pool;
    void *scratch;
};

struct pool {
    pool_task *task;
    const void *job;
    _Atomic uint32_t n_active;
    atomic_bool is_stopping;
    uint32_t n_started; /* counting thread 0 */
    const struct cores *cores;
    char *scratch;
    size_t all_scratch_bytes;

    alignas(APART_BYTES) atomic_size_t n_unfinished;
    alignas(APART_BYTES) pthread_mutex_t lock;
    struct member members[];
};

/* Returns true each time that it has offered the core to others. */
static bool spin(unsigned *n_spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (++*n_spins % SPINS_PER_YIELD != 0)
        return false;
    sched_yield();
    return true;
}

static void run_task(struct member *member, pool_task *task, const void *job, size_t index) {
    task(job, index, member->scratch);
    const uint64_t n_run = atomic_load_explicit(&member->n_tasks_run, memory_order_relaxed);
    atomic_store_explicit(&member->n_tasks_run, n_run + 1, memory_order_relaxed);
}

static void work(struct pool *pool, uint32_t self) {
    const uint32_t n_active = pool->n_active;
    size_t n_done = 0;
    for (uint32_t i = 0; i < n_active; i++) {
        struct member *owner = &pool->members[(self + i) % n_active];
        for (ptrdiff_t left; owner->n_unclaimed > 0 && (left = owner->n_unclaimed--) > 0; n_done++)
            run_task(&pool->members[self], pool->task, pool->job, owner->end - (size_t)left);
    }
    if (n_done)
        pool->n_unfinished -= n_done;
}

static bool is_wanted(const struct member *member) {
    return member->n_unclaimed > 0 || member->pool->is_stopping;
}

static void sleep_until_woken(struct member *member) {
    pthread_mutex_lock(&member->pool->lock);
    member->is_asleep = true;
    while (member->is_asleep && !is_wanted(member))
        pthread_cond_wait(&member->woken, &member->pool->lock);
    member->is_asleep = false;
    pthread_mutex_unlock(&member->pool->lock);
}

static void wake(struct member *member) {
    if (!member->is_asleep)
        return;
    pthread_mutex_lock(&member->pool->lock);
    member->is_asleep = false;
    pthread_mutex_unlock(&member->pool->lock);
    pthread_cond_signal(&member->woken);
}

static void wait_until_wanted(struct member *member) {
    double idle_since = 0;
    for (unsigned n_spins = 0; !is_wanted(member);) {
        if (!spin(&n_spins))
            continue;
        if (idle_since == 0) {
            idle_since = clock_seconds();
        } else if (clock_seconds() - idle_since > SPIN_SECONDS) {
            sleep_until_woken(member);
            idle_since = 0;
        }
    }
}

static void *serve(void *argument) {
    struct member *member = argument;
    struct pool *pool = member->pool;
    const uint32_t self = (uint32_t)(member - pool->members);
    cores_bind(pool->cores, self);
    for (wait_until_wanted(member); !pool->is_stopping; wait_until_wanted(member))
        work(pool, self);
    return NULL;
}

static bool start(struct pool *pool, uint32_t n_threads, size_t scratch_bytes, struct error *err) {
    pool->all_scratch_bytes = n_threads * scratch_bytes;
    pool->scratch = platform_map(pool->all_scratch_bytes, PAGES_SMALL);
    if (!pool->scratch)
        return fail_no_memory(err);
    for (; pool->n_started < n_threads; pool->n_started++) {
        struct member *member = &pool->members[pool->n_started];
        member->pool = pool;
        member->scratch = pool->scratch + pool->n_started * scratch_bytes;
        member->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        if (pool->n_started > 0 && !thread_start(&member->thread, serve, member, err))
            return false;
    }
    return true;
}

struct pool *pool_new(uint32_t n_threads, const struct cores *cores, size_t scratch_bytes,
                      struct error *err) {
    const size_t bytes = sizeof(struct pool) + n_threads * sizeof(struct member);
    struct pool *pool = aligned_alloc(APART_BYTES, bytes);
    if (!pool) {
        error_set(err, "out of memory");
        return NULL;
    }
    memset(pool, 0, bytes);
    pool->cores = cores;
    pthread_mutex_init(&pool->lock, NULL);
    if (start(pool, n_threads, round_up(scratch_bytes, APART_BYTES), err))
        return pool;
    pool_free(pool);
    return NULL;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    pool->is_stopping = true;
    for (uint32_t i = 1; i < pool->n_started; i++) {
        wake(&pool->members[i]);
        thread_join(&pool->members[i].thread);
        pthread_cond_destroy(&pool->members[i].woken);
    }
    pthread_mutex_destroy(&pool->lock);
    platform_unmap(pool->scratch, pool->all_scratch_bytes);
    free(pool);
}

void pool_run(struct pool *pool, uint32_t n_threads, size_t n_tasks, pool_task *task,
              const void *job) {
    const uint32_t n_active = (uint32_t)min_size(n_threads, n_tasks);
    if (n_active <= 1) {
        for (size_t i = 0; i < n_tasks; i++)
            run_task(&pool->members[0], task, job, i);
        return;
    }
    pool->task = task;
    pool->job = job;
    atomic_store_explicit(&pool->n_active, n_active, memory_order_relaxed);
    atomic_store_explicit(&pool->n_unfinished, n_tasks, memory_order_relaxed);
    for (uint32_t i = n_active; i-- > 0;) {
        struct member *member = &pool->members[i];
        member->end = (i + 1) * n_tasks / n_active;
        member->n_unclaimed = (ptrdiff_t)(member->end - i * n_tasks / n_active);
        wake(member);
    }
    work(pool, 0);
    for (unsigned n_spins = 0; pool->n_unfinished > 0;)
        spin(&n_spins);
}

uint64_t pool_tasks_run(const struct pool *pool) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < pool->n_started; i++)
        total += atomic_load_explicit(&pool->members[i].n_tasks_run, memory_order_relaxed);
    return total;
}
