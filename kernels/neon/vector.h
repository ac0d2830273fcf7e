/* Sixteen 32-bit lanes on NEON with the dot-product extension, as four registers. */
#pragma once

#include <arm_neon.h>

#define TIER(name) neon_##name

enum {
    N_REGISTERS = 8, /* counted in whole vectors */
    STREAM_GROUPS = 1,
    STREAM_TOKENS = 4,
    SMALL_STREAM_TOKENS = 4,
    MOST_STREAMED = 12,
    TILE_GROUPS = 1,
    TILE_TOKENS = 4,
    PANEL_COLS = 1024,
    NARROW_PANEL_TOKENS = 0,
    PREFETCH_STREAMS = 1,
    PREFETCH_BYTES = 8192,
    PREFETCH_LOCALITY = 3,
    SHORT_RUNS_PAY = 0,
    FLOAT_ACCUMULATORS = 6,
    SIGNED_OFFSET = 0, /* both sides of the dot product are signed */
};

typedef int32x4x4_t ints;
typedef float32x4x4_t floats;

/* Returns the vector whose register i is `expression`. */
#define RETURN_EACH(type, expression) \
    type result;                      \
    UNROLL                            \
    for (size_t i = 0; i < 4; i++)    \
        result.val[i] = (expression); \
    return result

#define BINARY(type, name, intrinsic)                     \
    INLINE type name(type a, type b) {                    \
        RETURN_EACH(type, intrinsic(a.val[i], b.val[i])); \
    }

/* NEON's own minimum and maximum treat NaN otherwise. */
#define SMALLER(a, b) vbslq_f32(vcltq_f32(a, b), a, b)
#define LARGER(a, b) vbslq_f32(vcgtq_f32(a, b), a, b)
#define SHUFFLE(a, b) \
    vreinterpretq_s32_s8(vqtbl1q_s8(vreinterpretq_s8_s32(a), vreinterpretq_u8_s32(b)))

BINARY(ints, ints_and, vandq_s32)
BINARY(ints, ints_or, vorrq_s32)
BINARY(ints, ints_xor, veorq_s32)
BINARY(ints, ints_add, vaddq_s32)
BINARY(ints, ints_subtract, vsubq_s32)
BINARY(ints, ints_multiply, vmulq_s32)
BINARY(ints, bytes_shuffle, SHUFFLE)
BINARY(floats, floats_add, vaddq_f32)
BINARY(floats, floats_subtract, vsubq_f32)
BINARY(floats, floats_multiply, vmulq_f32)
BINARY(floats, floats_divide, vdivq_f32)
BINARY(floats, floats_min, SMALLER)
BINARY(floats, floats_max, LARGER)

INLINE ints ints_load(const void *p) {
    RETURN_EACH(ints, vreinterpretq_s32_s8(vld1q_s8((const int8_t *)p + 16 * i)));
}

INLINE ints ints_load_shorts(const void *p) {
    RETURN_EACH(ints, vreinterpretq_s32_u32(vmovl_u16(vld1_u16((const uint16_t *)p + 4 * i))));
}

INLINE ints ints_load_bytes(const int8_t *p) {
    const int16x8_t low = vmovl_s8(vld1_s8(p)), high = vmovl_s8(vld1_s8(p + 8));
    return (ints){{vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)),
                   vmovl_high_s16(high)}};
}

INLINE ints ints_load_table(const void *p) {
    RETURN_EACH(ints, vreinterpretq_s32_s8(vld1q_s8(p)));
}

INLINE ints ints_from_quarters(const eight_shorts quarters[4]) {
    RETURN_EACH(ints, (int32x4_t)quarters[i]);
}

INLINE ints ints_splat(int32_t value) {
    RETURN_EACH(ints, vdupq_n_s32(value));
}

INLINE ints ints_zero(void) {
    return ints_splat(0);
}

INLINE ints ints_shift_left(ints a, int n) {
    RETURN_EACH(ints, (int32x4_t)((uint32x4_t)a.val[i] << n));
}

INLINE ints ints_shift_right(ints a, int n) {
    RETURN_EACH(ints, (int32x4_t)((uint32x4_t)a.val[i] >> n));
}

INLINE ints ints_shift_right_signed(ints a, int n) {
    RETURN_EACH(ints, a.val[i] >> n);
}

INLINE floats ints_to_floats(ints a) {
    RETURN_EACH(floats, vcvtq_f32_s32(a.val[i]));
}

INLINE ints ints_pin(ints a) {
    UNROLL
    for (size_t i = 0; i < 4; i++)
        __asm__("" : "+w"(a.val[i]));
    return a;
}

INLINE floats floats_load(const void *p) {
    RETURN_EACH(floats, vld1q_f32((const float *)p + 4 * i));
}

INLINE floats floats_load_halves(const void *p) {
    RETURN_EACH(floats, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const uint16_t *)p + 4 * i))));
}

INLINE floats floats_from_bits(ints bits) {
    RETURN_EACH(floats, vreinterpretq_f32_s32(bits.val[i]));
}

INLINE ints floats_bits(floats a) {
    RETURN_EACH(ints, vreinterpretq_s32_f32(a.val[i]));
}

INLINE void floats_store_halves(void *p, floats a) {
    UNROLL
    for (size_t i = 0; i < 4; i++)
        vst1_u16((uint16_t *)p + 4 * i, vreinterpret_u16_f16(vcvt_f16_f32(a.val[i])));
}

INLINE void floats_store(float *p, floats a) {
    UNROLL
    for (size_t i = 0; i < 4; i++)
        vst1q_f32(p + 4 * i, a.val[i]);
}

INLINE floats floats_splat(float value) {
    RETURN_EACH(floats, vdupq_n_f32(value));
}

INLINE floats floats_fma(floats a, floats b, floats c) {
    RETURN_EACH(floats, vfmaq_f32(c.val[i], a.val[i], b.val[i]));
}

INLINE floats floats_fnma(floats a, floats b, floats c) {
    RETURN_EACH(floats, vfmsq_f32(c.val[i], a.val[i], b.val[i]));
}

INLINE int32x4_t dot_of_pairs(int16x8_t a, int16x8_t b) {
    return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}

INLINE ints pairs_dot_add(ints sum, ints a, ints b) {
    RETURN_EACH(ints, vaddq_s32(sum.val[i], dot_of_pairs(vreinterpretq_s16_s32(a.val[i]),
                                                         vreinterpretq_s16_s32(b.val[i]))));
}

/* The activations are the same in every lane, so this takes them from the first. GCC would spend an
 * instruction on spreading them, even for the intrinsic that names a lane. */
INLINE ints run_add(ints run, ints weights, ints activations) {
    const float four = vgetq_lane_f32(vreinterpretq_f32_s32(activations.val[0]), 0);
    UNROLL
    for (size_t i = 0; i < 4; i++)
        __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(run.val[i]) : "w"(weights.val[i]), "w"(four));
    return run;
}

#include "kernels/simd/wide_runs.h"
