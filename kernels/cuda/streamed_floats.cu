/* Streams weights through F32 arithmetic: unquantised ones, and all on a GPU that has no tensor
 * cores. */
#include "kernels/cuda/streamed.cuh"

DEVICE void add_terms(float &total, const float2 *weights, float4 terms) {
    total = fmaf(weights[0].y, terms.y, fmaf(weights[0].x, terms.x, total));
    total = fmaf(weights[1].y, terms.w, fmaf(weights[1].x, terms.z, total));
}

template <uint32_t rows> struct in_floats {
    using input_piece = octet;
    static constexpr uint32_t n_rows = rows, blocks_per_multiprocessor = rows > 1 ? 1 : 2;
    static constexpr uint32_t n_own_pieces = QUAD;
    static constexpr uint32_t most_paired_words = rows > 1 ? 0 : 8;

    float totals[rows][2] = {};

#if __CUDA_ARCH__ >= 750
    template <typename F> static constexpr bool takes = !F::is_quantised;
#else
    template <typename F> static constexpr bool takes = true;
#endif

    template <typename F>
    __device__ __forceinline__ void add_slab(const slab<F> &own, const octet *x) {
        UNROLL
        for (uint32_t i = 0; i < 2 * F::slab_octets; i++) {
            const float2 upper[] = {own.floats(0, 2 * i), own.floats(0, 2 * i + 1)};
            const float2 lower[] = {own.floats(1, 2 * i), own.floats(1, 2 * i + 1)};
            UNROLL
            for (uint32_t row = 0; row < rows; row++) {
                const float4 terms = ((const float4 *)&x[(i / 2 * rows + row) * QUAD])[i % 2];
                add_terms(totals[row][0], upper, terms);
                add_terms(totals[row][1], lower, terms);
            }
        }
    }

    __device__ __forceinline__ void store(float *sums) const {
        UNROLL
        for (uint32_t i = 0; i < 2 * rows; i++) {
            const float sum = reduce_lanes<QUAD>(totals[i / 2][i % 2], add_values());
            if (threadIdx.x % QUAD == 0)
                sums[i * OCTET + threadIdx.x % WARP / QUAD] = sum;
        }
    }
};

void stream_in_floats(gpu_queue *queue, const stream_args &a) {
    if (rows_together(a) == 1)
        stream_with<in_floats<1>>(queue, a);
    else
        stream_with<in_floats<OCTET>>(queue, a);
}
