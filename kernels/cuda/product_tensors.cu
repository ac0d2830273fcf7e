/* Products of a batch of rows by quantised matrices, on tensor cores. The order of a sum's terms is
 * free, so a thread's own unit, turned into halves 8 weights at a time, is the right operand. */
#include "kernels/cuda/product_tiles.cuh"

template <typename Unit> DEVICE uint4 octet_of_halves(const uint32_t *unit, uint32_t index) {
    const uint32_t group = index / 4, word = index % 4 * 2;
    const scaling scales = Unit::scales(unit, group);
    const float scale = word < GROUP_WORDS / 2 ? scales.scale : scales.late_scale;
    const float offset = word < GROUP_WORDS / 2 ? scales.offset : scales.late_offset;
    const uint32_t pair = to_half_pair(scale, scale);
    return bytes_to_halves<Unit::is_signed>(
        {(uint32_t)Unit::quants(unit, group, word), (uint32_t)Unit::quants(unit, group, word + 1)},
        {pair, pair, pair, pair}, to_half_pair(offset, offset));
}

template <uint32_t n_octets> struct by_tensors {
    gpu_halves input; /* of at most 8 n_octets rows */
    static constexpr uint32_t warp_sums = GPU_TILE_ROWS;
    static constexpr uint32_t n_resident = n_octets > 2 ? 1 : BLOCKS_PER_MULTIPROCESSOR;

    template <typename Unit>
    __device__ __forceinline__ void add_unit(const uint32_t *unit, const uint4 *x,
                                             float2 *totals) const {
        const uint32_t stride = interleaved_index(OCTET, 0);
        UNROLL
        for (uint32_t i = 0; i < GPU_UNIT_COLS / OCTET; i++, x += WARP) {
            const uint4 weights = octet_of_halves<Unit>(unit, i);
            UNROLL
            for (uint32_t o = 0; o < n_octets; o += 2)
                multiply_halves(x[o * stride], n_octets > 1 ? x[(o + 1) * stride] : uint4{},
                                weights, totals[o], totals[o + 1]);
        }
    }

    /* Past the last unit, a thread takes that one again, and the input's zeros. */
    template <typename Unit>
    __device__ __forceinline__ void sum_tile(const gpu_matrix &matrix, uint32_t tile,
                                             uint32_t lead_units, float *sums) const {
        if constexpr (Unit::is_quantised) {
            const uint32_t lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
            const uint32_t n_warps = blockDim.x / WARP, first = tile * matrix.n_units;
            float2 totals[n_octets + n_octets % 2] = {};
            NO_UNROLL
            for (uint32_t i = warp * WARP_UNITS; i < matrix.n_units; i += n_warps * WARP_UNITS) {
                uint32_t unit[unit_words<Unit>];
                fetch_units<Unit>(matrix, first + i + lead_units);
                load_unit<Unit>(matrix, first + min(i + lane % WARP_UNITS, matrix.n_units - 1),
                                lane / WARP_UNITS, unit);
                await_earlier();
                add_unit<Unit>(unit,
                               (const uint4 *)input.halves +
                                   interleaved_index(0, i * GPU_UNIT_COLS) + lane,
                               totals);
            }
            UNROLL
            for (uint32_t o = 0, row = lane / WARP_UNITS; o < n_octets; o++, row += OCTET)
                if (row < input.n_rows)
                    ((float2 *)(sums + (row * n_warps + warp) * warp_sums))[lane % WARP_UNITS] = {
                        totals[o].x * input.scales[row], totals[o].y * input.scales[row]};
        }
    }
};

void gpu_multiply_by_tensors(gpu_queue *queue, const gpu_products *products,
                             const gpu_halves *input, const gpu_products *next) {
    if (input->n_rows <= OCTET)
        multiply_tiles(queue, *products, by_tensors<1>{*input}, *next);
    else if (input->n_rows <= 2 * OCTET)
        multiply_tiles(queue, *products, by_tensors<2>{*input}, *next);
    else
        multiply_tiles(queue, *products, by_tensors<GPU_BATCH_ROWS / OCTET>{*input}, *next);
}
