/* check_gpu [--brief] [GROUP...]: compares the first GPU with the scalar kernels, or runs only the
 * named groups. The timings run only when named. Without a GPU it exits with 77, a skip. */
#include <stdio.h>
#include <string.h>

#include "engine/exec/cpu.h"
#include "engine/exec/cuda.h"
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77 };

static const struct group {
    const char *name;
    void (*run)(struct bench *bench);
    bool is_timing;
} groups[] = {
    {"products", check_products, false},   {"rows", check_rows, false},
    {"attention", check_attention, false}, {"experts", check_experts, false},
    {"recurrent", check_recurrent, false}, {"batches", check_batches, false},
    {"logits", check_logits, false},       {"models", check_models, false},
    {"refusals", check_refusals, false},   {"time-products", time_products, true},
    {"time-dense", time_dense, true},      {"time-mixture", time_mixture, true},
    {"time-hybrid", time_hybrid, true},
};

static bool choose_group(const char *name, bool *chosen) {
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (strcmp(name, groups[i].name) == 0)
            return chosen[i] = true;
    fprintf(stderr, "error: there is no group '%s'; choose from", name);
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        fprintf(stderr, " %s", groups[i].name);
    fputc('\n', stderr);
    return false;
}

static bool run_group(const struct group *group, struct bench bench) {
    group->run(&bench);
    if (!group->is_timing)
        printf("%s: %u of %u checks failed; the largest error is %.2f of its tolerance\n",
               group->name, bench.n_failures, bench.n_checks, bench.worst_error);
    return bench.n_failures == 0;
}

int main(int argc, char **argv) {
    bool chosen[COUNT_OF(groups)] = {false};
    const bool is_brief = argc > 1 && strcmp(argv[1], "--brief") == 0;
    for (int i = 1 + is_brief; i < argc; i++)
        if (!choose_group(argv[i], chosen))
            return EXIT_USAGE;
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct error err;
    struct cuda_gpus list;
    if (!cuda_list(&list, &err)) {
        printf("skipped: %s\n", err.message);
        return EXIT_SKIPPED;
    }
    struct backend *gpu = cuda_backend_new(0, &err);
    require(gpu, "opening the GPU", &err);
    struct backend *cpu = cpu_backend_new(&(struct cpu_settings){.isa = "scalar"}, &err);
    require(cpu, "opening the CPU", &err);
    printf("%s against %s\n", gpu->info.description, cpu->info.description);
    bool has_passed = true;
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (argc > 1 + is_brief ? chosen[i] : !groups[i].is_timing)
            has_passed &=
                run_group(&groups[i], (struct bench){.backends = {gpu, cpu}, .is_brief = is_brief});
    backend_free(cpu);
    backend_free(gpu);
    return !has_passed;
}
