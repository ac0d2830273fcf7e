/* An executor on three of the CPU's threads. It must not move while it is open. */
#pragma once

#include "engine/exec/cpu.h"
#include "engine/exec/executor.h"
#include "tests/unit/unit.h"

struct cpu_executor {
    struct backend *backend;
    struct memory_budget budget;
    struct executor *executor;
};

static inline void cpu_executor_open(struct cpu_executor *cpu) {
    struct error err;
    *cpu = (struct cpu_executor){.budget.limit_bytes = 1 << 30};
    assert_ok(cpu->backend = cpu_backend_new(&(struct cpu_settings){.n_threads = 3}, &err), err);
    assert_ok(cpu->executor = executor_new(cpu->backend, &cpu->budget, 0, &err), err);
}

/* A teardown for a state that starts with one. It fails if any memory is still charged. */
static inline int cpu_executor_teardown(void **state) {
    struct cpu_executor *cpu = *state;
    executor_free(cpu->executor);
    backend_free(cpu->backend);
    return cpu->budget.used_bytes != 0;
}
