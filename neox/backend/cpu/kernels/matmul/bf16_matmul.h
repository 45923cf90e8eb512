// The parts of a large matmul that differ in bf16: rounding and packing its operands, and
// multiplying a strip of them with sums in fp32.
//
// The instructions take two steps of the depth from each 32 bits, so a packed operand is a matrix
// of such pairs, held as floats. Any pairing will do if both operands agree. Step i goes with step
// i + 16 here, since that moves nothing between lanes.
//
// AMX is left to oneDNN. On Zen 5 our own kernel is half as fast again as that, because it
// fetches as it goes and adds to the result where it lies.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_BF16_MATMUL_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_BF16_MATMUL_H

#include "backend/cpu/kernels/matmul/matmul.h"

#define bf16_pack_panel KERNEL(bf16_pack_panel)
#define bf16_multiply_strip KERNEL(bf16_multiply_strip)

enum {
    BF16_STEPS = 32 // the depth is padded with zeros to a multiple of this
};

static inline int64_t bf16_pairs(int64_t depth) {
    return round_up(depth, BF16_STEPS) / 2;
}

// panel[bf16_pairs(depth), PANEL] = right[depth, columns]
void bf16_pack_panel(float *panel, Matrix right, int64_t depth, int64_t columns);

// As `multiply`, for up to LARGE_STRIP rows, and a right operand that is such panels.
void bf16_multiply_strip(Bf16Matmuls *bf16, const Matmul *strip, float *workspace);

#endif
