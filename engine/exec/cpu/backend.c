#include <stdio.h>
#include <stdlib.h>

#include "engine/base/buffer.h"
#include "engine/base/platform.h"
#include "engine/base/spare_memory.h"
#include "engine/exec/cpu.h"
#include "engine/exec/cpu/program.h"
#include "kernels/numbers.h"

static void cpu_free(struct backend *backend) {
    struct cpu *cpu = (struct cpu *)backend;
    pool_free(cpu->pool);
    cores_free(cpu->cores);
    platform_unmap(cpu->partials, CPU_PARTIALS_FLOATS * sizeof(float));
    platform_unmap(cpu->slab, cpu->slab_bytes);
    free(cpu);
}

static uint64_t cpu_progress(const struct backend *backend) {
    return pool_tasks_run(((const struct cpu *)backend)->pool);
}

static const struct backend_ops cpu_ops = {
    .free = cpu_free,
    .progress = cpu_progress,
    .weight_new = cpu_weight_new,
    .weight_write = cpu_weight_write,
    .weight_fill = cpu_weight_fill,
    .weight_free = cpu_weight_free,
    .state_new = cpu_state_new,
    .state_copy = cpu_state_copy,
    .state_free = cpu_state_free,
    .program_new = cpu_program_new,
    .program_run = cpu_program_run,
    .program_free = cpu_program_free,
};

bool cpu_choose_kernels(struct kernels *kernels, const char *isa, struct error *err) {
    if (kernels_init(kernels, isa && *isa ? isa : NULL))
        return true;
    struct buffer names = {0};
    for (size_t i = 0; kernels_tier_name(i); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", kernels_tier_name(i));
    error_set(err, "SHOAL_ISA is \"%s\", but it must be one of %s", isa, buffer_text(&names));
    buffer_free(&names);
    return false;
}

static bool open_cpu(struct cpu *cpu, const struct cpu_settings *settings, struct error *err) {
    if (settings->n_threads > POOL_MAX_THREADS)
        return fail(err, "%u threads are too many: the most is %d", settings->n_threads,
                    POOL_MAX_THREADS);
    if (!cpu_choose_kernels(&cpu->kernels, settings->isa, err) ||
        !(cpu->cores = cores_new(settings->cpus, err)))
        return false;

    struct backend_info *info = &cpu->backend.info;
    info->n_threads = settings->n_threads
                          ? settings->n_threads
                          : (uint32_t)min_size(cores_count(cpu->cores), POOL_MAX_THREADS);
    info->features = ALL_FEATURES;
    info->free_bytes = platform_available_bytes() + spare_memory_bytes();
    snprintf(info->name, sizeof info->name, "CPU");
    snprintf(info->description, sizeof info->description, "%.100s, %s", cores_model(cpu->cores),
             cpu->kernels.name);

    cpu->partials = platform_map(CPU_PARTIALS_FLOATS * sizeof(float), PAGES_SMALL);
    if (!cpu->partials)
        return fail_no_memory(err);
    cpu->pool = pool_new(info->n_threads, cpu->cores, CPU_SCRATCH_BYTES, err);
    return cpu->pool;
}

struct backend *cpu_backend_new(const struct cpu_settings *settings, struct error *err) {
    struct cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_set(err, "out of memory");
        return NULL;
    }
    cpu->backend.ops = &cpu_ops;
    if (open_cpu(cpu, settings, err))
        return &cpu->backend;
    cpu_free(&cpu->backend);
    return NULL;
}
