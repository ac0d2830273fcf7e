#include <stdatomic.h>
#include <time.h>

#include "engine/exec/cpu/pool.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { N_THREADS = 5, MAX_TASKS = 40 };

static void count_run(const void *job, size_t index, void *scratch) {
    atomic_int *const *counts = job;
    atomic_int *users = scratch;
    (*counts)[index] += ++*users; /* more than 1 if two threads had the same scratch */
    --*users;
}

static void every_task_runs_once_whether_threads_spin_or_sleep(void **state) {
    (void)state;
    struct error err;
    struct cores *cores = cores_new(NULL, &err);
    struct pool *pool = pool_new(N_THREADS, cores, sizeof(atomic_int), &err);
    assert_ok(pool, err);
    for (uint64_t seed = 0, round = 0; round < 20000; round++) {
        atomic_int counts[MAX_TASKS] = {0}, *job = counts;
        const size_t n_tasks = random_below(&seed, MAX_TASKS);
        pool_run(pool, 1 + random_below(&seed, N_THREADS), n_tasks, count_run, &job);
        for (size_t i = 0; i < MAX_TASKS; i++)
            assert_int_equal(counts[i], i < n_tasks);
        if (round % 200 == 0)
            nanosleep(&(struct timespec){0, 1000000}, NULL);
    }
    pool_free(pool);
    cores_free(cores);
}

static void a_bad_list_of_processors_is_explained(void **state) {
    (void)state;
    struct error err;
    assert_refused(cores_new("3-1", &err), err, "is not a list of processors");
    assert_refused(cores_new("all", &err), err, "is not a list of processors");
    assert_refused(cores_new("", &err), err, "is not a list of processors");
    assert_refused(cores_new("60000", &err), err, "processor 60000 is not among");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_whether_threads_spin_or_sleep),
        cmocka_unit_test(a_bad_list_of_processors_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
