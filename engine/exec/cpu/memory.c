/* Weights and states. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/platform.h"
#include "engine/base/units.h"
#include "engine/exec/cpu/program.h"
#include "kernels/numbers.h"
#include "kernels/page.h"

static_assert((int)WEIGHT_ROW_ALIGNMENT == GROUP_ROWS, "a write is whole groups");
static_assert((int)PAGE_TOKENS == KV_PAGE_TOKENS, "the graph's pages are the kernels'");

enum { SLAB_BYTES = 256 << 20 };

/* Weights lie end to end, so that small ones share huge pages, yet each is unmapped by itself. */
static void *take_from_slab(struct cpu *cpu, size_t bytes) {
    if (FENCE_BYTES > 0)
        return platform_map(bytes, PAGES_SMALL);
    if (bytes > cpu->slab_bytes) {
        const size_t slab_bytes = round_up(bytes, SLAB_BYTES);
        char *slab = platform_map(slab_bytes, PAGES_HUGE);
        if (!slab)
            return NULL;
        platform_unmap(cpu->slab, cpu->slab_bytes);
        cpu->slab = slab;
        cpu->slab_bytes = slab_bytes;
    }
    void *taken = cpu->slab;
    cpu->slab_bytes -= bytes;
    cpu->slab = cpu->slab_bytes ? cpu->slab + bytes : NULL;
    return taken;
}

void *cpu_weight_new(struct backend *backend, const struct weight_shape *shape, struct error *err) {
    const size_t bytes = round_up(weight_shape_bytes(shape), (size_t)sysconf(_SC_PAGESIZE));
    struct cpu_weight *weight = malloc(sizeof *weight);
    void *data = weight ? take_from_slab((struct cpu *)backend, bytes) : NULL;
    if (!data) {
        free(weight);
        error_set(err, "the system refused %s of memory", units_size(bytes).text);
        return NULL;
    }
    *weight = (struct cpu_weight){format_get(shape->format), *shape, data, bytes};
    return weight;
}

struct packing {
    const struct cpu_weight *weight;
    const char *rows;
    struct weight_part part;
};

static void pack_group(const void *job, size_t index, void *scratch) {
    (void)scratch;
    const struct packing *packing = job;
    const struct cpu_weight *weight = packing->weight;
    const struct format *format = weight->format;
    const struct weight_part *part = &packing->part;
    const size_t row = index * GROUP_ROWS;
    char *group =
        (char *)weight->data + (part->first_row + row) * format_bytes(format, weight->shape.n_cols);
    packed_write_group(format, packing->rows + row * format_bytes(format, part->n_cols),
                       min_size(part->n_rows - row, GROUP_ROWS), part->n_cols,
                       group + packed_group_bytes(format, part->first_col));
}

void cpu_weight_fill(void *weight, const struct weight_part *part, const void *rows) {
    const struct packing packing = {.weight = weight, .rows = rows, .part = *part};
    if (packing.weight->shape.kind == WEIGHT_VECTOR)
        memcpy(packing.weight->data, rows, packing.weight->shape.n_cols * sizeof(float));
    else
        for (size_t group = 0; group < divide_up(part->n_rows, GROUP_ROWS); group++)
            pack_group(&packing, group, NULL);
}

bool cpu_weight_write(struct backend *backend, void *weight, const struct weight_part *part,
                      const void *rows, struct error *err) {
    (void)err;
    /* Memory goes to the node that first touches it. */
    cores_bind(((struct cpu *)backend)->cores, 0);
    const struct packing packing = {weight, rows, *part};
    if (packing.weight->shape.kind == WEIGHT_VECTOR)
        cpu_weight_fill(weight, part, rows);
    else
        pool_run(((struct cpu *)backend)->pool, backend->info.n_threads,
                 divide_up(part->n_rows, GROUP_ROWS), pack_group, &packing);
    return true;
}

void cpu_weight_free(struct backend *backend, void *weight) {
    (void)backend;
    struct cpu_weight *freed = weight;
    platform_unmap(freed->data, freed->bytes);
    free(freed);
}

void *cpu_state_new(struct backend *backend, const struct state_shape *shape, struct error *err) {
    (void)backend;
    struct cpu_state *state = malloc(sizeof *state);
    /* A step goes through all of a slot, but a sequence fills pages a little at a time. */
    const bool is_dense = shape->kind == STATE_RECURRENT;
    char *data =
        state ? platform_map(state_shape_bytes(shape), is_dense ? PAGES_HUGE : PAGES_SMALL) : NULL;
    if (!data) {
        free(state);
        error_set(err, "the system refused %s of memory",
                  units_size(state_shape_bytes(shape)).text);
        return NULL;
    }
    const size_t block_bytes = state_block_bytes(shape);
    *state = (struct cpu_state){.shape = *shape,
                                .data = data,
                                .head_bytes = block_bytes / shape->n_heads,
                                .block_bytes = block_bytes};
    if (shape->ratio && shape->kind != STATE_RECURRENT)
        state->row_bytes = state->head_bytes / state_page_rows(shape);
    return state;
}

void cpu_state_free(struct backend *backend, void *state) {
    (void)backend;
    struct cpu_state *freed = state;
    platform_unmap(freed->data, state_shape_bytes(&freed->shape));
    free(freed);
}
