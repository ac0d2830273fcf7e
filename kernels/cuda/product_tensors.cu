/* Products of a batch of rows by quantised matrices, on tensor cores. The order of a sum's terms is
 * free, so a thread's own unit, turned into halves 8 weights at a time, is the right operand. */
#include "kernels/cuda/product_tiles.cuh"

DEVICE uint32_t twice_as_half(float value) {
    return to_half_pair(value, value);
}

/* A warp's units times 8 rows of the input, and 8 more if `has_lower`. */
template <typename Unit, bool has_lower>
DEVICE void multiply_unit(const uint32_t *unit, const uint4 *x, float2 *totals) {
    UNROLL
    for (uint32_t group = 0; group < UNIT_GROUPS; group++) {
        const scaling scales = Unit::scales(unit, group);
        UNROLL
        for (uint32_t word = 0; word < GROUP_WORDS; word += 2, x += WARP) {
            const bool is_late = word >= GROUP_WORDS / 2;
            const uint32_t scale = twice_as_half(is_late ? scales.late_scale : scales.scale);
            const uint32_t offset = twice_as_half(is_late ? scales.late_offset : scales.offset);
            const uint2 bytes = {(uint32_t)Unit::quants(unit, group, word),
                                 (uint32_t)Unit::quants(unit, group, word + 1)};
            const uint4 lower = has_lower ? x[interleaved_index(OCTET, 0)] : uint4{};
            multiply_halves(
                *x, lower,
                bytes_to_halves<Unit::is_signed>(bytes, {scale, scale, scale, scale}, offset),
                totals[0], totals[1]);
        }
    }
}

template <bool has_lower> struct by_tensors {
    gpu_halves input;
    static constexpr uint32_t warp_sums = GPU_TILE_ROWS;

    /* 16 rows from `first` on. Past the last unit, a thread takes that one again, and the input's
     * zeros. */
    template <typename Unit>
    __device__ __forceinline__ void sum_rows(const gpu_matrix &matrix, uint32_t tile,
                                             uint32_t lead_units, uint32_t first,
                                             float *sums) const {
        const uint32_t lane = threadIdx.x % WARP, warp = threadIdx.x / WARP,
                       n_warps = blockDim.x / WARP;
        float2 totals[2] = {};
        NO_UNROLL
        for (uint32_t i = warp * WARP_UNITS; i < matrix.n_units; i += n_warps * WARP_UNITS) {
            uint32_t unit[unit_words<Unit>];
            const uint32_t own = min(i + lane % WARP_UNITS, matrix.n_units - 1);
            if (first == 0)
                fetch_units<Unit>(matrix, tile * matrix.n_units + i + lead_units);
            load_unit<Unit>(matrix, tile * matrix.n_units + own, lane / WARP_UNITS, unit);
            await_earlier();
            multiply_unit<Unit, has_lower>(unit,
                                           (const uint4 *)input.halves +
                                               interleaved_index(first, i * GPU_UNIT_COLS) + lane,
                                           totals);
        }
        UNROLL
        for (uint32_t i = 0, row = first + lane / WARP_UNITS; i < 2; i++, row += OCTET)
            if (row < input.n_rows)
                ((float2 *)(sums + (row * n_warps + warp) * warp_sums))[lane % WARP_UNITS] = {
                    totals[i].x * input.scales[row], totals[i].y * input.scales[row]};
    }

    template <typename Unit>
    __device__ __forceinline__ void sum_tile(const gpu_matrix &matrix, uint32_t tile,
                                             uint32_t lead_units, float *sums) const {
        if constexpr (Unit::is_quantised) {
            NO_UNROLL
            for (uint32_t first = 0; first < input.n_rows; first += 2 * OCTET)
                sum_rows<Unit>(matrix, tile, lead_units, first, sums);
        }
    }
};

void gpu_multiply_by_tensors(gpu_queue *queue, const gpu_products *products,
                             const gpu_halves *input, const gpu_products *next) {
    if (input->n_rows > OCTET)
        multiply_tiles(queue, *products, by_tensors<true>{*input}, *next);
    else
        multiply_tiles(queue, *products, by_tensors<false>{*input}, *next);
}
