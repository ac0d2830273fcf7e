/* The instructions on halves. Built without the sanitizers, for speed: they touch only registers.
 */
#include "tests/gpu/emulation/language.h"

namespace {

struct operands {
    float upper[8], lower[8], right[8];
};
static_assert(sizeof(operands) <= sizeof(emulation::slot));

/* Each half's value. */
const struct float_table {
    float of[1 << 16];
    float_table() noexcept {
        for (unsigned half = 0; half < 1 << 16; half++)
            of[half] = half_to_float((uint16_t)half);
    }
} floats;

void widen(uint4 halves, float *out) {
    const unsigned words[] = {halves.x, halves.y, halves.z, halves.w};
    for (unsigned i = 0; i < 8; i++)
        out[i] = floats.of[(uint16_t)(words[i / 2] >> i % 2 * 16)];
}

} // namespace

void multiply_halves(uint4 upper, uint4 lower, uint4 right, float2 &upper_sums,
                     float2 &lower_sums) {
    if (!emulation::has_tensor_cores())
        emulation::fault("this GPU has no tensor cores");
    auto *own = (operands *)emulation::own_slot();
    widen(upper, own->upper);
    widen(lower, own->lower);
    widen(right, own->right);
    const emulation::slot *slots = emulation::await_warp();
    const unsigned row = emulation::lane() / 4, column = emulation::lane() % 4 * 2;
    for (unsigned part = 0; part < 4; part++) {
        const auto *left = (const operands *)&slots[4 * row + part];
        const float *even = ((const operands *)&slots[4 * column + part])->right;
        const float *odd = ((const operands *)&slots[4 * column + 4 + part])->right;
        float4 sums = {};
        for (unsigned i = 0; i < 8; i++)
            sums = {sums.x + left->upper[i] * even[i], sums.y + left->upper[i] * odd[i],
                    sums.z + left->lower[i] * even[i], sums.w + left->lower[i] * odd[i]};
        upper_sums = {upper_sums.x + sums.x, upper_sums.y + sums.y};
        lower_sums = {lower_sums.x + sums.z, lower_sums.y + sums.w};
    }
}

uint32_t scale_halves(uint32_t x, uint32_t centre, uint32_t scale, uint32_t offset) {
    uint32_t pair = 0;
    for (unsigned shift = 0; shift < 32; shift += 16) {
        const auto of = [=](uint32_t halves) { return floats.of[(uint16_t)(halves >> shift)]; };
        const float centred = of((uint32_t)half_from_float(of(x) - of(centre)) << shift);
        pair |= (uint32_t)half_from_float(centred * of(scale) + of(offset)) << shift;
    }
    return pair;
}
