/* Products of a few rows, by dp4a. A thread unpacks its unit once, into registers, and then
 * multiplies each row of the input by it. */
#pragma once

#include "kernels/cuda/product_tiles.cuh"

DEVICE int dot_16(const int *quants, int4 x, int sum) {
    return __dp4a(quants[3], x.w,
                  __dp4a(quants[2], x.z, __dp4a(quants[1], x.y, __dp4a(quants[0], x.x, sum))));
}

template <typename Unit, bool is_quantised = Unit::is_quantised> struct unpacked {
    int quants[UNIT_GROUPS][GROUP_WORDS];
    scaling scales[UNIT_GROUPS];

    __device__ __forceinline__ explicit unpacked(const uint32_t *unit) {
        UNROLL
        for (uint32_t group = 0; group < UNIT_GROUPS; group++) {
            scales[group] = Unit::scales(unit, group);
            UNROLL
            for (uint32_t word = 0; word < GROUP_WORDS; word++)
                quants[group][word] = Unit::quants(unit, group, word);
        }
    }

    DEVICE const input_unit *first_row(const gpu_input &input, uint32_t unit) {
        return (const input_unit *)input.quants + unit * input.n_rows;
    }

    __device__ __forceinline__ float times(const input_unit *x) const {
        float sum = 0;
        UNROLL
        for (uint32_t group = 0; group < UNIT_GROUPS; group++) {
            const int4 *x_quants = (const int4 *)(x->quants + group * GROUP);
            const int early = dot_16(quants[group], x_quants[0], 0);
            const int late =
                dot_16(quants[group] + 4, x_quants[1], Unit::has_two_scales ? 0 : early);
            float dot = scales[group].late_scale * (float)late;
            if constexpr (Unit::has_two_scales)
                dot = fmaf(scales[group].scale, (float)early, dot);
            if constexpr (Unit::has_two_offsets) {
                constexpr int ones[] = {EACH_BYTE, EACH_BYTE, EACH_BYTE, EACH_BYTE};
                dot = fmaf(scales[group].offset - scales[group].late_offset,
                           (float)dot_16(ones, x_quants[0], 0), dot);
            }
            sum = fmaf(dot, x->groups[group].x, sum);
            if constexpr (Unit::has_offset)
                sum = fmaf(scales[group].late_offset, x->groups[group].y, sum);
        }
        return sum;
    }
};

template <typename Unit> struct unpacked<Unit, false> {
    float weights[Unit::cols];

    __device__ __forceinline__ explicit unpacked(const uint32_t *unit) {
        UNROLL
        for (uint32_t col = 0; col < Unit::cols; col++)
            weights[col] = Unit::value(unit, col);
    }

    struct input_row {
        float4 fours[GPU_UNIT_COLS / 4];
    };

    DEVICE const input_row *first_row(const gpu_input &input, uint32_t unit) {
        const uint32_t col = unit * Unit::cols;
        return (const input_row *)(input.floats + input_index(input, 0, col) * GPU_UNIT_COLS +
                                   col % GPU_UNIT_COLS);
    }

    __device__ __forceinline__ float times(const input_row *x) const {
        float4 sums = {};
        UNROLL
        for (uint32_t i = 0; i < Unit::cols / 4; i++) {
            const float4 four = x->fours[i];
            sums = {fmaf(weights[4 * i], four.x, sums.x), fmaf(weights[4 * i + 1], four.y, sums.y),
                    fmaf(weights[4 * i + 2], four.z, sums.z),
                    fmaf(weights[4 * i + 3], four.w, sums.w)};
        }
        return sums.x + sums.y + (sums.z + sums.w);
    }
};

struct by_dots {
    gpu_input input;
    static constexpr uint32_t warp_sums = WARP;

    /* A thread's first unit is ready while the kernel that makes the input still runs. */
    template <typename Unit>
    __device__ __forceinline__ void sum_tile(const gpu_matrix &matrix, uint32_t tile,
                                             uint32_t lead_units, float *sums) const {
        sums += threadIdx.x;
        NO_UNROLL
        for (uint32_t row = 0; row < input.n_rows; row++)
            sums[row * blockDim.x] = 0;
        NO_UNROLL
        for (uint32_t i = threadIdx.x / GPU_TILE_ROWS; i < matrix.n_units;
             i += blockDim.x / GPU_TILE_ROWS) {
            uint32_t unit[unit_words<Unit>];
            fetch_units<Unit>(matrix, tile * matrix.n_units + i + lead_units);
            load_unit<Unit>(matrix, tile * matrix.n_units + i, threadIdx.x % GPU_TILE_ROWS, unit);
            const unpacked<Unit> weights(unit);
            await_earlier();
            uint32_t row = 0;
            NO_UNROLL
            do /* a test at the top would draw the unpacking past the wait */
                sums[row * blockDim.x] += weights.times(weights.first_row(input, i) + row);
            while (++row < input.n_rows);
        }
    }
};
