/* Streams quantised weights through the tensor cores, as halves, with sums in F32. */
#include "kernels/cuda/streamed.cuh"

template <uint32_t rows> struct in_halves {
    using input_piece = uint4;
    static constexpr uint32_t n_rows = rows, blocks_per_multiprocessor = rows > OCTET ? 1 : 2;
    static constexpr uint32_t most_paired_words = rows < GPU_BATCH_ROWS ? 6 : 0;
    static constexpr uint32_t n_own_pieces = rows > 1 ? WARP : QUAD;
    static constexpr uint32_t n_parts = (rows + OCTET - 1) / OCTET;

    float2 upper[n_parts] = {}, lower[n_parts] = {};

    template <typename F> static constexpr bool takes = true;

    /* Rows past the used ones may hold anything, since each has sums of its own. */
    template <typename F>
    __device__ __forceinline__ void add_slab(const slab<F> &own, const uint4 *x) {
        if constexpr (rows > 1)
            x = in_global_memory(x);
        UNROLL
        for (uint32_t i = 0; i < F::slab_octets; i++) {
            const uint4 first = own.half_octet(0, i), second = own.half_octet(1, i);
            UNROLL
            for (uint32_t part = 0; part < n_parts; part++)
                multiply_halves(first, second, x[i * rows * QUAD + part * WARP], upper[part],
                                lower[part]);
        }
    }

    /* As [row of the input][row of the tile]. */
    __device__ __forceinline__ void store(float *sums) const {
        const uint32_t lane = threadIdx.x % WARP;
        UNROLL
        for (uint32_t i = 0; i < 2 * n_parts; i++) {
            const uint32_t row = i / 2 * OCTET + lane % QUAD * 2 + i % 2;
            float *own = sums + row * GPU_TILE_ROWS + lane / QUAD;
            if (row < rows) {
                own[0] = i % 2 ? upper[i / 2].y : upper[i / 2].x;
                own[OCTET] = i % 2 ? lower[i / 2].y : lower[i / 2].x;
            }
        }
    }
};

void stream_in_halves(gpu_queue *queue, const stream_args &a) {
    if (rows_together(a) == 1)
        stream_with<in_halves<1>>(queue, a);
    else if (rows_together(a) <= OCTET)
        stream_with<in_halves<OCTET>>(queue, a);
    else if (rows_together(a) <= 2 * OCTET)
        stream_with<in_halves<2 * OCTET>>(queue, a);
    else
        stream_with<in_halves<GPU_BATCH_ROWS>>(queue, a);
}
