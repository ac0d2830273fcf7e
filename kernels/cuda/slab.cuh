/* A lane's part of a slab: where its bits lie, and how they become halves or floats.
 *
 * A lane has `row_words` for each of its two rows. In quantised formats, the low half of a word
 * has bits of even weights and the high half those of the odd ones. A mask then makes two halves
 * of them at once: under a fitting exponent, bits of the mantissa count as whole numbers. */
#pragma once

#include "kernels/cuda/formats.cuh"

constexpr uint32_t UNIT_OCTETS = GPU_UNIT_COLS / QUAD / OCTET; /* of each lane and row */

template <typename F> constexpr uint32_t unit_slabs = UNIT_OCTETS / F::slab_octets;
template <typename F> constexpr uint32_t slab_bytes = WARP * 2 * F::row_words * sizeof(uint32_t);
template <typename F> constexpr uint32_t quants_bytes = unit_slabs<F> *slab_bytes<F>;
template <typename F>
constexpr uint32_t unit_bytes = quants_bytes<F> + GPU_TILE_ROWS *F::header_bytes;

/* The byte of its slab at which a lane's word is. The last piece may have only two words. */
template <typename F> DEVICE uint32_t word_place(uint32_t lane, uint32_t word) {
    const uint32_t first = word / 4 * 4, n_words = min(4U, 2 * F::row_words - first);
    return (first * WARP + lane * n_words + word % 4) * sizeof(uint32_t);
}

/* Where a group's pair of weights begins in a plane of `width` bits, counted through the low
 * halves of its words. Pairs that share a byte of the low plane are as far apart in the high one,
 * so that one shift serves them all. */
template <typename F> DEVICE uint32_t bit_place(uint32_t pair, uint32_t width) {
    const uint32_t in_byte = 8 / F::low_bits, byte = pair / in_byte, n = F::low_bits / width;
    return byte / n * 8 + pair % in_byte * F::low_bits + byte % n * width;
}

DEVICE uint32_t move_bits(uint32_t word, uint32_t from, uint32_t to) {
    return from > to ? word >> (from - to) : word << (to - from);
}

/* Two halves, which exceed `centre` by what their weights' scale is to multiply. */
struct code_pair {
    uint32_t halves, centre;
};

/* A slab as it is loaded. Quants are read once a step, so they are marked to leave the caches
 * first. */
template <typename F> struct loaded_slab {
    uint32_t words[2 * F::row_words];
    uint4 headers[2];

    /* Number `number` of those from the unit at `units` on. */
    __device__ __forceinline__ loaded_slab(const char *units, uint32_t number, uint32_t lane) {
        const uint32_t index = number % unit_slabs<F>;
        const char *unit = units + number / unit_slabs<F> * unit_bytes<F>;
        const char *start = unit + index * slab_bytes<F>;
        const uint4 *pieces = (const uint4 *)start + lane;
        UNROLL
        for (uint32_t i = 0; i < F::row_words / 2; i++) {
            const uint4 four = __ldcs(pieces + i * WARP);
            words[4 * i] = four.x, words[4 * i + 1] = four.y;
            words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
        }
        if constexpr (F::row_words % 2) {
            const uint2 two = __ldcs((const uint2 *)start + lane + (F::row_words - 1) * WARP);
            words[2 * F::row_words - 2] = two.x, words[2 * F::row_words - 1] = two.y;
        }
        const char *header = unit + quants_bytes<F> + lane / QUAD * F::header_bytes;
        headers[0] = F::header(header, index, lane % QUAD);
        headers[1] = F::header(header + OCTET * F::header_bytes, index, lane % QUAD);
    }
};

/* Every index must be a constant once the loops are unrolled, so that all stays in registers. */
template <typename F> struct slab {
    uint32_t words[2 * F::row_words];
    scaling scales[2];
    half_scaling half_scales[2]; /* only one of the two is ever used */

    __device__ __forceinline__ slab(const loaded_slab<F> &loaded, uint32_t number, uint32_t lane) {
        UNROLL
        for (uint32_t i = 0; i < 2 * F::row_words; i++)
            words[i] = loaded.words[i];
        UNROLL
        for (uint32_t row = 0; row < 2; row++) {
            const uint32_t index = number % unit_slabs<F>, t = lane % QUAD;
            const scaling s = scales[row] = F::scales(loaded.headers[row], index, t);
            const auto twice = [](float value) { return to_half_pair(value, value); };
            if constexpr (F::has_half_scales)
                half_scales[row] = F::half_scales(loaded.headers[row], index, t);
            else
                half_scales[row] = {twice(s.scale), twice(s.late_scale), twice(s.offset),
                                    twice(s.late_offset)};
        }
    }

    __device__ __forceinline__ code_pair codes(uint32_t row, uint32_t pair) const {
        const uint32_t *planes = words + row * F::row_words;
        const uint32_t low = bit_place<F>(pair, F::low_bits), at = F::has_table ? 0 : low % 8;
        const uint32_t base = (25 - at) << 10; /* the half in which bit `at` is worth 1 */
        const uint32_t word = planes[low / 16];
        uint32_t halves;
        if constexpr (F::has_table)
            halves = masked_or(
                __byte_perm(F::look_up(word), F::look_up(word >> 16), 0x0400 + pair % 4 * 0x0101),
                0xFF * EACH_HALF, base * EACH_HALF);
        else
            halves = masked_or(word >> (low & 8), (((1U << F::low_bits) - 1) << at) * EACH_HALF,
                               base * EACH_HALF);
        if constexpr (F::high_bits > 0) {
            const uint32_t high = bit_place<F>(pair, F::high_bits), to = at + F::low_bits;
            halves = masked_or(move_bits(planes[F::low_bits + high / 16], high % 16, to),
                               (((1U << F::high_bits) - 1) << to) * EACH_HALF, halves);
        }
        return {halves, (base + (F::centre << at)) * EACH_HALF};
    }

    /* A pair of the lane's weights in row g (0) or g + 8 (1). */
    __device__ __forceinline__ float2 floats(uint32_t row, uint32_t pair) const {
        if constexpr (F::is_quantised) {
            const scaling s = scales[row];
            const auto [halves, centre] = codes(row, pair);
            const float scale = pair < OCTET ? s.scale : s.late_scale;
            const float offset = pair < OCTET ? s.offset : s.late_offset;
            return {fmaf(from_half_bits(halves) - from_half_bits(centre), scale, offset),
                    fmaf(from_half_bits(halves >> 16) - from_half_bits(centre), scale, offset)};
        } else {
            const uint32_t *at = words + row * F::row_words + pair * F::weight_bytes / 2;
            if constexpr (F::id == FORMAT_F32)
                return {__uint_as_float(at[0]), __uint_as_float(at[1])};
            else if constexpr (F::id == FORMAT_F16)
                return {from_half_bits(*at), from_half_bits(*at >> 16)};
            else
                return {__uint_as_float(*at << 16), __uint_as_float(*at & 0xFFFF0000)};
        }
    }

    __device__ __forceinline__ uint32_t halves(uint32_t row, uint32_t pair) const {
        if constexpr (F::is_quantised) {
            const half_scaling s = half_scales[row];
            const auto [halves, centre] = codes(row, pair);
            return scale_halves(halves, centre, pair < OCTET ? s.scale : s.late_scale,
                                pair < OCTET ? s.offset : s.late_offset);
        } else if constexpr (F::id == FORMAT_F16) {
            /* Tensor cores may still read an operand when the next slab takes these registers. */
            return scale_halves(words[row * F::row_words + pair], 0, 0x3C00 * EACH_HALF, 0);
        } else {
            const float2 two = floats(row, pair);
            return to_half_pair(two.x, two.y);
        }
    }

    /* A left operand of multiply_halves. */
    __device__ __forceinline__ uint4 half_octet(uint32_t row, uint32_t octet) const {
        return {halves(row, 4 * octet), halves(row, 4 * octet + 1), halves(row, 4 * octet + 2),
                halves(row, 4 * octet + 3)};
    }
};

/* The first column of lane t's octet number `octet`, counted through a row's units. */
DEVICE uint32_t octet_column(uint32_t octet, uint32_t t) {
    return (octet / QUAD * QUAD + t) * GROUP + octet % QUAD * OCTET;
}
