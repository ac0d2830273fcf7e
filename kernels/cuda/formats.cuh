/* What sets each format apart. A quantised weight is (code - centre) * scale + offset.
 *
 * `code` reads one from a block of the file. `header` loads what a group of 32 needs of its row's
 * header, and `scales` decodes that. The group is number 4 * slab + t of its unit. */
#pragma once

#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/blocks.h"
#include "kernels/cuda/matrix.h"
}

constexpr uint32_t GROUP = 32, UNIT_GROUPS = GPU_UNIT_COLS / GROUP, EACH_HALF = 0x00010001;

/* The late ones are for a group's last 16 weights. */
struct scaling {
    float scale, late_scale, offset, late_offset;
};

DEVICE scaling one_scaling(float scale, float offset = 0) {
    return {scale, scale, offset, offset};
}

/* The same, each as a pair of halves. */
struct half_scaling {
    uint32_t scale, late_scale, offset, late_offset;
};

DEVICE uint32_t short_at(const char *header, uint32_t index) {
    return ((const uint16_t *)header)[index];
}

/* A code's low and high bits lie in planes of their own. A block's part of the header starts at
 * `first_header_byte`, and may wrap around the block's end. */
template <typename B, uint32_t n_blocks, uint32_t low, uint32_t high, uint32_t code_centre,
          uint32_t header_start = 0>
struct quantised_format {
    using block = B;
    static constexpr bool is_quantised = true, has_table = false, has_half_scales = false;
    static constexpr uint32_t low_bits = low, high_bits = high, row_words = low + high;
    static constexpr uint32_t centre = code_centre, first_header_byte = header_start;
    static constexpr uint32_t block_groups = UNIT_GROUPS / n_blocks, slab_octets = GROUP / OCTET;
    static constexpr uint32_t header_bytes = n_blocks * sizeof(B) - GPU_UNIT_COLS * row_words / 8;
};

/* Where weights 0-15 are the low nibbles and 16-31 the high ones. */
DEVICE uint32_t nibble_at(const uint8_t *low, uint32_t col) {
    return low[col / GROUP * 16 + col % 16] >> (col % GROUP / 16 * 4) & 15;
}

/* A centre of 0 means that the block has its own offset. */
template <typename B, uint32_t low, uint32_t high, uint32_t centre>
struct small_format : quantised_format<B, UNIT_GROUPS, low, high, centre> {
    DEVICE uint32_t code(const B &block, uint32_t col) {
        if constexpr (low == 8)
            return block.quants[col] + centre;
        else if constexpr (high)
            return nibble_at(block.low, col) | (block.high[col / 8] >> col % 8 & 1) << 4;
        else
            return nibble_at(block.low, col);
    }

    DEVICE uint4 header(const char *row, uint32_t slab, uint32_t t) {
        const uint32_t group = slab * QUAD + t;
        return {centre ? short_at(row, group) : ((const uint32_t *)row)[group], 0, 0, 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t, uint32_t) {
        return one_scaling(from_half_bits(header.x), centre ? 0 : from_half_bits(header.x >> 16));
    }
};

template <typename B, uint32_t high> struct k_format : quantised_format<B, 1, 4, high, 0> {
    DEVICE uint32_t code(const B &block, uint32_t col) {
        const uint32_t low =
            block.low[col / 64 * GROUP + col % GROUP] >> (col / GROUP % 2 * 4) & 15;
        if constexpr (high)
            return low | (block.high[col % GROUP] >> col / GROUP & 1) << 4;
        else
            return low;
    }

    DEVICE uint4 header(const char *row, uint32_t, uint32_t) { return *(const uint4 *)row; }

    DEVICE scaling scales(uint4 header, uint32_t slab, uint32_t t) {
        const auto six_bits = [=](uint32_t early, uint32_t late) {
            const uint32_t four = slab ? (late & 15 * EACH_BYTE) | (early >> 2 & 48 * EACH_BYTE)
                                       : early & 63 * EACH_BYTE;
            return (float)__byte_perm(four, 0, 0x4440 + t);
        };
        return one_scaling(from_half_bits(header.x) * six_bits(header.y, header.w),
                           -from_half_bits(header.x >> 16) * six_bits(header.z, header.w >> 4));
    }

    /* The commonest formats get the same halves in fewer instructions. */
    static constexpr bool has_half_scales = true;

    DEVICE half_scaling half_scales(uint4 header, uint32_t slab, uint32_t t) {
        constexpr uint32_t base = 0x6400 * EACH_HALF; /* 1024, where the last bit is worth 1 */
        const uint32_t choices = 0x0400 + t * 0x0101,
                       early = __byte_perm(header.y, header.z, choices);
        const uint32_t late = __byte_perm(header.w, header.w >> 4, choices);
        const uint32_t numbers =
            slab ? masked_or(early >> 2, 48 * EACH_HALF, masked_or(late, 15 * EACH_HALF, base))
                 : masked_or(early, 63 * EACH_HALF, base);
        const uint32_t both = scale_halves(numbers, base, header.x ^ 1U << 31, 0);
        const uint32_t scale = __byte_perm(both, 0, 0x1010), offset = __byte_perm(both, 0, 0x3232);
        return {scale, scale, offset, offset};
    }
};

/* Where each 128 weights have 32 bytes, whose bit pairs serve four groups. */
DEVICE uint32_t bit_pair_at(const uint8_t *pairs, uint32_t col) {
    return pairs[col / 128 * GROUP + col % GROUP] >> (col / GROUP % 4 * 2) & 3;
}

struct q6_k_format : quantised_format<block_q6_k, 1, 4, 2, 32, offsetof(block_q6_k, scales)> {
    DEVICE uint32_t code(const block_q6_k &block, uint32_t col) {
        return (block.low[col / 128 * 64 + col % 64] >> (col / 64 % 2 * 4) & 15) |
               bit_pair_at(block.high, col) << 4;
    }

    DEVICE uint4 header(const char *row, uint32_t slab, uint32_t t) {
        return {short_at(row, slab * QUAD + t), short_at(row, UNIT_GROUPS), 0, 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t, uint32_t) {
        const float d = from_half_bits(header.y);
        return {d * (float)(int8_t)header.x, d * (float)(int8_t)(header.x >> 8), 0, 0};
    }
};

struct q2_k_format : quantised_format<block_q2_k, 1, 2, 0, 0, offsetof(block_q2_k, d)> {
    DEVICE uint32_t code(const block_q2_k &block, uint32_t col) {
        return bit_pair_at(block.low, col);
    }

    DEVICE uint4 header(const char *row, uint32_t slab, uint32_t t) {
        return {*(const uint32_t *)row, short_at(row, 2 + slab * QUAD + t), 0, 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t, uint32_t) {
        const float d = from_half_bits(header.x), dmin = from_half_bits(header.x >> 16);
        return {d * (float)(header.y & 15), d * (float)(header.y >> 8 & 15),
                -dmin * (float)(header.y >> 4 & 15), -dmin * (float)(header.y >> 12)};
    }
};

struct q3_k_format : quantised_format<block_q3_k, 1, 2, 1, 4, offsetof(block_q3_k, scales)> {
    DEVICE uint32_t code(const block_q3_k &block, uint32_t col) {
        return bit_pair_at(block.low, col) | (block.high[col % GROUP] >> col / GROUP & 1) << 2;
    }

    DEVICE uint4 header(const char *row, uint32_t, uint32_t t) {
        return {short_at(row, t), short_at(row, 4 + t % 2), short_at(row, 6), 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t slab, uint32_t t) {
        const uint32_t two =
            (header.x >> slab * 4 & 0x0F0F) | (header.y >> (slab * 4 + t / 2 * 2) & 0x0303) << 4;
        const float d = from_half_bits(header.z);
        return {d * ((float)(two & 63) - 32), d * ((float)(two >> 8) - 32), 0, 0};
    }
};

/* Nibbles that index a Table of 16 signed bytes. */
template <typename B, uint32_t n_blocks, typename Table>
struct table_format : quantised_format<B, n_blocks, 4, 0, 128> {
    static constexpr bool has_table = true;

    DEVICE uint32_t code(const B &block, uint32_t col) { return nibble_at(block.low, col); }

    /* The entries of four nibbles, plus the centre. A permutation looks in half of the table. */
    DEVICE uint32_t look_up(uint32_t nibbles) {
        constexpr Table table;
        uint32_t words[4] = {};
        UNROLL
        for (uint32_t i = 0; i < 16; i++)
            words[i / 4] |= (uint32_t)(table.values[i] + 128) << (i % 4 * 8);
        return __byte_perm(__byte_perm(words[0], words[1], nibbles & 0x7777),
                           __byte_perm(words[2], words[3], nibbles & 0x7777),
                           0x3210 | (nibbles >> 1 & 0x4444));
    }
};

struct iq4_table {
    int8_t values[16] = IQ4_VALUES;
};

struct mxfp4_table {
    int8_t values[16] = MXFP4_VALUES;
};

struct iq4_nl_format : table_format<block_iq4_nl, UNIT_GROUPS, iq4_table> {
    DEVICE uint4 header(const char *row, uint32_t slab, uint32_t t) {
        return {short_at(row, slab * QUAD + t), 0, 0, 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t, uint32_t) {
        return one_scaling(from_half_bits(header.x));
    }
};

struct iq4_xs_format : table_format<block_iq4_xs, 1, iq4_table> {
    DEVICE uint4 header(const char *row, uint32_t, uint32_t) {
        const uint2 words = *(const uint2 *)row;
        return {words.x, words.y, 0, 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t slab, uint32_t t) {
        const uint32_t group = slab * QUAD + t;
        const uint32_t scale = (header.y >> group * 4 & 15) | (header.x >> (12 + group * 2) & 48);
        return one_scaling(from_half_bits(header.x) * ((float)scale - 32));
    }
};

struct mxfp4_format : table_format<block_mxfp4, UNIT_GROUPS, mxfp4_table> {
    DEVICE uint4 header(const char *row, uint32_t slab, uint32_t t) {
        return {(uint8_t)row[slab * QUAD + t], 0, 0, 0};
    }

    DEVICE scaling scales(uint4 header, uint32_t, uint32_t) {
        return one_scaling(
            __uint_as_float(header.x < 2 ? 1 << 21 << header.x : (header.x - 1) << 23));
    }
};

/* A slab has 32 bytes of a lane's row, so a group takes two or four slabs. */
template <uint32_t format> struct float_format {
    static constexpr bool is_quantised = false, has_half_scales = false;
    static constexpr uint32_t id = format, weight_bytes = format == FORMAT_F32 ? 4 : 2;
    static constexpr uint32_t row_words = 8, slab_octets = 4 / weight_bytes, header_bytes = 0;

    DEVICE uint4 header(const char *, uint32_t, uint32_t) { return {}; }
    DEVICE scaling scales(uint4, uint32_t, uint32_t) { return {}; }
};

/* Calls `use` with a value of the format's type. False if there is none. */
#pragma nv_exec_check_disable
template <typename Use>
static __host__ __device__ __forceinline__ bool with_format(uint32_t format, Use use) {
    // clang-format off
    switch (format) {
    case FORMAT_F32:    use(float_format<FORMAT_F32>()); break;
    case FORMAT_F16:    use(float_format<FORMAT_F16>()); break;
    case FORMAT_BF16:   use(float_format<FORMAT_BF16>()); break;
    case FORMAT_Q4_0:   use(small_format<block_q4_0, 4, 0, 8>()); break;
    case FORMAT_Q4_1:   use(small_format<block_q4_1, 4, 0, 0>()); break;
    case FORMAT_Q5_0:   use(small_format<block_q5_0, 4, 1, 16>()); break;
    case FORMAT_Q5_1:   use(small_format<block_q5_1, 4, 1, 0>()); break;
    case FORMAT_Q8_0:   use(small_format<block_q8_0, 8, 0, 128>()); break;
    case FORMAT_Q4_K:   use(k_format<block_q4_k, 0>()); break;
    case FORMAT_Q5_K:   use(k_format<block_q5_k, 1>()); break;
    case FORMAT_Q6_K:   use(q6_k_format()); break;
    case FORMAT_Q2_K:   use(q2_k_format()); break;
    case FORMAT_Q3_K:   use(q3_k_format()); break;
    case FORMAT_IQ4_NL: use(iq4_nl_format()); break;
    case FORMAT_IQ4_XS: use(iq4_xs_format()); break;
    case FORMAT_MXFP4:  use(mxfp4_format()); break;
    default: return false;
    }
    // clang-format on
    return true;
}
