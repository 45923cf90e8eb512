#include "backend/cpu/kernels/matmul/matmul.h"

#include "backend/cpu/kernels/matmul/tiles.h"

ALWAYS_INLINE Vector multiply_add(Vector sum, Vector left, Vector right) {
    return sum + left * right;
}

void multiply(const Matmul *matmul) {
    multiply_tiles(matmul);
}
