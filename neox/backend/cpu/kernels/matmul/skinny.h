// A linear layer on a few tokens, as in generation.
//
// Its time is that of reading the weights. So they are read once, where they lie, by every thread,
// with none of the packing that a large matmul begins with.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_SKINNY_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_SKINNY_H

#include "backend/cpu/kernels/kernels.h"

#define skinny_linear KERNEL(skinny_linear)

enum {
    SKINNY_MAX_TOKENS = 32
};

// As linear_forward. A token's result has the same bits whichever others come with it.
void skinny_linear(Backend *backend, const Linear *operation);

#endif
