/* What the two kinds of product share: those that stream the weights past a few rows, and those
 * that stage many rows in shared memory. */
#pragma once

#include "kernels/cuda/input.cuh"
#include "kernels/cuda/routing.cuh"

extern "C" {
#include "kernels/cuda/product.h"
}

/* Unlike fminf and fmaxf, these comparisons keep a NaN. */
DEVICE float activate(const activation &a, float gate, float up) {
    const float g = gate > a.limit ? a.limit : gate;
    const float u = fabsf(up) > a.limit ? copysignf(a.limit, up) : up;
    return __fdividef(g, 1 + __expf(-g * fmaf(a.cubic * g, g, a.linear))) * (u + a.shift);
}

DEVICE const char *unit_at(const gpu_matrix &matrix, uint32_t tile, uint32_t unit = 0) {
    return (const char *)matrix.data + ((size_t)tile * matrix.n_units + unit) * matrix.unit_bytes;
}

static __host__ __device__ inline uint32_t parts_of(uint32_t whole, uint32_t part) {
    return (whole + part - 1) / part;
}

/* Which product has part `index`, if each is cut into parts of `n_rows` of its result. It leaves
 * the part's number within that product in `index`. */
DEVICE uint32_t find_product(const gpu_products &products, uint32_t n_rows, uint32_t &index) {
    uint32_t found = 0;
    while (index >= parts_of(products.items[found].width, n_rows))
        index -= parts_of(products.items[found++].width, n_rows);
    return found;
}

static inline uint32_t count_parts(const gpu_products &products, uint32_t n_rows) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < products.count; i++)
        count += parts_of(products.items[i].width, n_rows);
    return count;
}

/* How each row of the input goes to its own experts. Their hidden values lie side by side in one
 * row, each padded to whole units and already weighted, so their down matrices act as one. */
struct routing : gpu_routing {
    enum { NONE, GATES, DOWNS } kind;
};

void multiply_streamed(gpu_queue *queue, const gpu_products &products, const routing &routes,
                       const gpu_input &input, const gpu_input_room &room);

/* A place is a row of a staged product. Those of a batch are one expert's, and the first of them
 * is a multiple of 8. */
struct gpu_batch {
    uint32_t expert, first_place, n_places;
};

constexpr uint32_t NO_PLACE = UINT32_MAX;

static __host__ __device__ inline uint32_t whole_octets(uint32_t count) {
    return parts_of(count, OCTET) * OCTET;
}

/* Without `places`, each row of the input is at its own. Without `batches`, all are multiplied. */
struct sorted_routes {
    uint32_t n_places;
    const uint32_t *places;   /* `n_used` for each row, or NO_PLACE */
    const gpu_batch *batches; /* each has at most `batch_rows` places, and may have none */
    uint32_t n_used, n_batches, batch_rows;
};

constexpr uint32_t FEW_STAGED_ROWS = 32, MANY_STAGED_ROWS = 128;

bool can_be_staged(const gpu_queue *queue, const gpu_product &product);
bool can_stage_many_rows(const gpu_queue *queue);
void multiply_staged(gpu_queue *queue, const gpu_products &products, const sorted_routes &routes,
                     const gpu_input &input, const gpu_input_room &room);
