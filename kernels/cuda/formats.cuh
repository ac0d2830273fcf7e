/* How each format's unit unpacks. `unit` is its bytes as words: in registers, where every index is
 * a constant once the loops are unrolled, or in shared memory.
 *
 * A quantised unit is 8 groups of 32 weights, each `scale * quant + offset`. `quants` gives the
 * four signed bytes number `word` of a group. A unit of floats gives each weight by `value`. */
#pragma once

#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/blocks.h"
#include "kernels/cuda/matrix.h"
}

constexpr uint32_t GROUP = 32, GROUP_WORDS = GROUP / 4, UNIT_GROUPS = GPU_UNIT_COLS / GROUP;
constexpr uint32_t PIECE_BYTES = sizeof(uint4);

/* The late ones are for the last 16 weights. They differ only if the unit says that it has two. */
struct scaling {
    float scale, late_scale, offset, late_offset;
};

DEVICE scaling one_scaling(float scale, float offset = 0) {
    return {scale, scale, offset, offset};
}

DEVICE uint32_t word_at(const uint32_t *unit, uint32_t byte) {
    return byte % 4 ? __funnelshift_r(unit[byte / 4], unit[byte / 4 + 1], byte % 4 * 8)
                    : unit[byte / 4];
}

DEVICE uint32_t byte_at(const uint32_t *unit, uint32_t byte) {
    return (uint8_t)(unit[byte / 4] >> (byte % 4 * 8));
}

DEVICE float half_at(const uint32_t *unit, uint32_t byte) {
    return from_half_bits(unit[byte / 4] >> (byte % 4 * 8));
}

DEVICE uint32_t move_bits(uint32_t word, uint32_t from, uint32_t to) {
    return from > to ? word >> (from - to) : word << (to - from);
}

template <typename Block, uint32_t n_blocks> struct quantised_unit {
    static constexpr bool is_quantised = true, has_two_scales = false, has_offset = true;
    static constexpr bool has_two_offsets = false, is_signed = false;
    static constexpr uint32_t cols = GPU_UNIT_COLS, bytes = n_blocks * sizeof(Block);
};

/* A centre of 0 means that the block has its own offset. */
template <typename Block, uint32_t n_bits, int centre>
struct small_unit : quantised_unit<Block, UNIT_GROUPS> {
    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const float d = half_at(unit, group * sizeof(Block));
        if constexpr (centre)
            return one_scaling(d, d * -centre);
        else
            return one_scaling(d, half_at(unit, group * sizeof(Block) + offsetof(Block, m)));
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        const uint32_t block = group * sizeof(Block);
        const uint32_t low = word_at(unit, block + offsetof(Block, low) + word % 4 * 4);
        uint32_t bytes = low >> (word / 4 * 4) & 15 * EACH_BYTE;
        if constexpr (n_bits == 5) { /* the product puts bit i of a nibble at bit 4 of byte i */
            const uint32_t high = word_at(unit, block + offsetof(Block, high)) >> (word * 4) & 15;
            bytes |= high * 0x02040810 & 16 * EACH_BYTE;
        }
        return (int)bytes;
    }
};

struct q8_0_unit : quantised_unit<block_q8_0, UNIT_GROUPS> {
    static constexpr bool has_offset = false, is_signed = true;

    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        return one_scaling(half_at(unit, group * sizeof(block_q8_0)));
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        const uint32_t block = group * sizeof(block_q8_0);
        return (int)word_at(unit, block + offsetof(block_q8_0, quants) + word * 4);
    }
};

template <typename Block, uint32_t n_bits> struct k_unit : quantised_unit<Block, 1> {
    /* The scale (0) or the minimum (1). Four groups share all but the last shift. */
    DEVICE float six_bits(const uint32_t *unit, uint32_t group, uint32_t which) {
        const uint32_t *packed = unit + offsetof(Block, scales) / 4;
        const uint32_t early = packed[which] & 63 * EACH_BYTE;
        const uint32_t late =
            (packed[2] >> (which * 4) & 15 * EACH_BYTE) | (packed[which] >> 2 & 48 * EACH_BYTE);
        return (float)(uint8_t)((group < 4 ? early : late) >> (group % 4 * 8));
    }

    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const float scale = half_at(unit, offsetof(Block, d)) * six_bits(unit, group, 0);
        return one_scaling(scale, -half_at(unit, offsetof(Block, dmin)) * six_bits(unit, group, 1));
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        const uint32_t low = unit[offsetof(Block, low) / 4 + group / 2 * GROUP_WORDS + word];
        uint32_t bytes = low >> (group % 2 * 4) & 15 * EACH_BYTE;
        if constexpr (n_bits == 5)
            bytes |= move_bits(unit[offsetof(Block, high) / 4 + word], group, 4) & 16 * EACH_BYTE;
        return (int)bytes;
    }
};

/* With its six bits at the top of a byte and the first of them flipped, a quant is 4 (q - 32). */
struct q6_k_unit : quantised_unit<block_q6_k, 1> {
    static constexpr bool has_two_scales = true, has_offset = false, is_signed = true;

    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const float d = half_at(unit, offsetof(block_q6_k, d)) / 4;
        const uint32_t pair =
            unit[offsetof(block_q6_k, scales) / 4 + group / 2] >> (group % 2 * 16);
        return {d * (float)(int8_t)pair, d * (float)(int8_t)(pair >> 8), 0, 0};
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        const uint32_t half = group / 4, run = group % 4;
        const uint32_t low = unit[(half * 2 + run % 2) * GROUP_WORDS + word];
        const uint32_t high = unit[offsetof(block_q6_k, high) / 4 + half * GROUP_WORDS + word];
        return (int)(((move_bits(low, run / 2 * 4, 2) & 0x3C * EACH_BYTE) ^ 0x80 * EACH_BYTE) ^
                     (move_bits(high, run * 2, 6) & 0xC0 * EACH_BYTE));
    }
};

/* Word `word` of run `group` in the bit pairs of Q2_K and Q3_K. */
DEVICE uint32_t bit_pairs(const uint32_t *low, uint32_t group, uint32_t word) {
    return low[group / 4 * GROUP_WORDS + word] >> (group % 4 * 2) & 3 * EACH_BYTE;
}

/* A quant times its scale still fits a byte. */
struct q2_k_unit : quantised_unit<block_q2_k, 1> {
    static constexpr bool has_two_offsets = true;

    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const float d = half_at(unit, offsetof(block_q2_k, d));
        const float dmin = half_at(unit, offsetof(block_q2_k, dmin));
        return {d, d, -dmin * (float)(byte_at(unit, 2 * group) >> 4),
                -dmin * (float)(byte_at(unit, 2 * group + 1) >> 4)};
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        return (int)(bit_pairs(unit + offsetof(block_q2_k, low) / 4, group, word) *
                     (byte_at(unit, 2 * group + word / 4) & 15));
    }
};

struct q3_k_unit : quantised_unit<block_q3_k, 1> {
    static constexpr bool has_two_scales = true, has_offset = false, is_signed = true;

    DEVICE float six_bits(const uint32_t *unit, uint32_t sub) {
        const uint32_t *packed = unit + offsetof(block_q3_k, scales) / 4;
        const uint32_t four = (packed[sub / 4 % 2] >> (sub / 8 * 4) & 15 * EACH_BYTE) |
                              (move_bits(packed[2], sub / 4 * 2, 4) & 48 * EACH_BYTE);
        return (float)(uint8_t)(four >> (sub % 4 * 8)) - 32;
    }

    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const float d = half_at(unit, offsetof(block_q3_k, d));
        return {d * six_bits(unit, 2 * group), d * six_bits(unit, 2 * group + 1), 0, 0};
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        const uint32_t negatives = ~unit[word] >> group & EACH_BYTE;
        return (int)(negatives * 0xFC +
                     bit_pairs(unit + offsetof(block_q3_k, low) / 4, group, word));
    }
};

/* Nibbles that index a Table of 16 bytes. A permutation looks four of them up in half of it. */
template <typename Block, uint32_t n_blocks, typename Table>
struct table_unit : quantised_unit<Block, n_blocks> {
    static constexpr bool has_offset = false, is_signed = true;

    DEVICE uint32_t look_up(uint32_t nibbles) {
        constexpr Table table;
        uint32_t words[4] = {};
        UNROLL
        for (uint32_t i = 0; i < 16; i++)
            words[i / 4] |= (uint32_t)(uint8_t)table.values[i] << (i % 4 * 8);
        return __byte_perm(__byte_perm(words[0], words[1], nibbles & 0x7777),
                           __byte_perm(words[2], words[3], nibbles & 0x7777),
                           0x3210 | (nibbles >> 1 & 0x4444));
    }

    DEVICE int quants(const uint32_t *unit, uint32_t group, uint32_t word) {
        const uint32_t start =
            offsetof(Block, low) + group * (n_blocks > 1 ? sizeof(Block) : GROUP / 2);
        const uint32_t low = word_at(unit, start + word % 4 * 4);
        return (int)__byte_perm(look_up(low), look_up(low >> 16), word < 4 ? 0x6420 : 0x7531);
    }
};

struct iq4_table {
    int8_t values[16] = IQ4_VALUES;
};

struct mxfp4_table {
    int8_t values[16] = MXFP4_VALUES;
};

struct iq4_nl_unit : table_unit<block_iq4_nl, UNIT_GROUPS, iq4_table> {
    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        return one_scaling(half_at(unit, group * sizeof(block_iq4_nl)));
    }
};

struct iq4_xs_unit : table_unit<block_iq4_xs, 1, iq4_table> {
    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const uint32_t scale = (unit[1] >> (group * 4) & 15) | (unit[0] >> (12 + group * 2) & 48);
        return one_scaling(half_at(unit, offsetof(block_iq4_xs, d)) * ((float)scale - 32));
    }
};

struct mxfp4_unit : table_unit<block_mxfp4, UNIT_GROUPS, mxfp4_table> {
    DEVICE scaling scales(const uint32_t *unit, uint32_t group) {
        const uint32_t exponent = byte_at(unit, group * sizeof(block_mxfp4));
        return one_scaling(
            __uint_as_float(exponent < 2 ? 1 << 21 << exponent : (exponent - 1) << 23));
    }
};

template <uint32_t format> struct float_unit {
    static constexpr bool is_quantised = false;
    static constexpr uint32_t bytes = GPU_FLOAT_UNIT_BYTES;
    static constexpr uint32_t cols = bytes / (format == FORMAT_F32 ? 4 : 2);

    DEVICE float value(const uint32_t *unit, uint32_t col) {
        if constexpr (format == FORMAT_F32)
            return __uint_as_float(unit[col]);
        else if constexpr (format == FORMAT_F16)
            return half_at(unit, col * 2);
        else
            return __uint_as_float(col % 2 ? unit[col / 2] & 0xFFFF0000 : unit[col / 2] << 16);
    }
};

/* Calls `use` with a value of the format's unit type. False if there is none. */
#pragma nv_exec_check_disable
template <typename Use>
static __host__ __device__ __forceinline__ bool with_unit_type(uint32_t format, Use use) {
    // clang-format off
    switch (format) {
    case FORMAT_F32:    use(float_unit<FORMAT_F32>()); break;
    case FORMAT_F16:    use(float_unit<FORMAT_F16>()); break;
    case FORMAT_BF16:   use(float_unit<FORMAT_BF16>()); break;
    case FORMAT_Q4_0:   use(small_unit<block_q4_0, 4, 8>()); break;
    case FORMAT_Q4_1:   use(small_unit<block_q4_1, 4, 0>()); break;
    case FORMAT_Q5_0:   use(small_unit<block_q5_0, 5, 16>()); break;
    case FORMAT_Q5_1:   use(small_unit<block_q5_1, 5, 0>()); break;
    case FORMAT_Q8_0:   use(q8_0_unit()); break;
    case FORMAT_Q4_K:   use(k_unit<block_q4_k, 4>()); break;
    case FORMAT_Q5_K:   use(k_unit<block_q5_k, 5>()); break;
    case FORMAT_Q6_K:   use(q6_k_unit()); break;
    case FORMAT_Q2_K:   use(q2_k_unit()); break;
    case FORMAT_Q3_K:   use(q3_k_unit()); break;
    case FORMAT_IQ4_NL: use(iq4_nl_unit()); break;
    case FORMAT_IQ4_XS: use(iq4_xs_unit()); break;
    case FORMAT_MXFP4:  use(mxfp4_unit()); break;
    default: return false;
    }
    // clang-format on
    return true;
}

/* Where a tile's unit begins. `index` is tile * n_units + unit. */
DEVICE char *tile_unit(const gpu_matrix &matrix, uint32_t unit_bytes, size_t index) {
    return (char *)matrix.data + index * (unit_bytes * GPU_TILE_ROWS);
}

/* Where a byte of one of its rows is. Neighbouring units have their rows in different orders, so
 * that two rows of four units share no bank of L1. */
DEVICE uint32_t byte_in_tile(uint32_t unit_bytes, size_t index, uint32_t row, uint32_t byte) {
    const uint32_t piece = byte / PIECE_BYTES, slot = row ^ (uint32_t)index % 4 * 2;
    return piece * PIECE_BYTES * GPU_TILE_ROWS +
           slot * min(PIECE_BYTES, unit_bytes - piece * PIECE_BYTES) + byte % PIECE_BYTES;
}

template <typename Unit> constexpr uint32_t unit_words = (Unit::bytes + 3) / 4;

/* Weights are read once a step, so they are marked to leave the caches first. */
template <typename Unit>
DEVICE void load_unit(const gpu_matrix &matrix, size_t index, uint32_t row, uint32_t *unit) {
    constexpr uint32_t n_pieces = Unit::bytes / PIECE_BYTES;
    const char *start = tile_unit(matrix, Unit::bytes, index);
    const uint4 *pieces = (const uint4 *)(start + byte_in_tile(Unit::bytes, index, row, 0));
    UNROLL
    for (uint32_t i = 0; i < n_pieces; i++) {
        const uint4 piece = __ldcs(pieces + i * GPU_TILE_ROWS);
        unit[4 * i] = piece.x;
        unit[4 * i + 1] = piece.y;
        unit[4 * i + 2] = piece.z;
        unit[4 * i + 3] = piece.w;
    }
    const char *tail = start + byte_in_tile(Unit::bytes, index, row, n_pieces * PIECE_BYTES);
    UNROLL
    for (uint32_t byte = n_pieces * PIECE_BYTES; byte < Unit::bytes; byte += 2) {
        const uint32_t half = __ldcs((const uint16_t *)(tail + byte % PIECE_BYTES));
        unit[byte / 4] = byte % 4 ? unit[byte / 4] | half << 16 : half;
    }
}
