// Products of tiles. A block's threads form a square, each holding PATCH x PATCH of any tile. A
// tile's rows are the block's own positions, so a warp has WARP_ROWS of them to itself.
#ifndef NEOX_BACKEND_CUDA_KERNELS_ATTENTION_TILES_CUH
#define NEOX_BACKEND_CUDA_KERNELS_ATTENTION_TILES_CUH

#include "backend/cuda/kernels/common.cuh"

constexpr int TILE = 64, PATCH = 4, SIDE = TILE / PATCH, THREADS = SIDE * SIDE;
constexpr int HALF = TILE / 2, WARPS = THREADS / WARP, WARP_ROWS = TILE / WARPS;
constexpr int STRIDE = 4; // loops take so many steps at once, and have no ragged end

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define EACH_CELL(i, j)                                                                            \
    UNROLL for (int i = 0; i < PATCH; i++) UNROLL for (int j = 0; j < PATCH; j++)
// NOLINTEND(bugprone-macro-parentheses)

struct Patch {
    float at[PATCH][PATCH];
};

DEVICE int patch_row(int i) {
    return threadIdx.x / SIDE * PATCH + i;
}

DEVICE int patch_column(int j) {
    return threadIdx.x % SIDE * PATCH + j;
}

// Both are [step, row or column]. The padding spreads a transposing write over the banks.
struct Staging {
    alignas(16) float left[TILE][TILE + PATCH];
    alignas(16) float right[TILE][TILE + PATCH];
};

// One head of one sample, within a [tokens, ...] tensor: [length, size].
template <class T> struct HeadMatrix {
    T *data;
    int stride, length, size;

    DEVICE T &element(int position, int channel) const {
        return data[int64_t(position) * stride + channel];
    }

    DEVICE float at(int position, int channel) const {
        return position < length && channel < size ? float(element(position, channel)) : 0;
    }

    DEVICE void write(int first_position, int first_channel, const Patch &patch) const {
        EACH_CELL(i, j) {
            int position = first_position + patch_row(i), channel = first_channel + patch_column(j);
            if (position < length && channel < size)
                element(position, channel) = T(patch.at[i][j]);
        }
    }
};

// The steps are rounded up to whole strides, for which zeros must have been staged.
DEVICE void multiply_staged(const Staging &staging, int steps, Patch &sums) {
    int row = patch_row(0), column = patch_column(0);
    UNROLL_NONE for (int first = 0; first < steps; first += STRIDE) {
        UNROLL for (int step = first; step < first + STRIDE; step++) {
            using Four = Access<float, PATCH>::Stored;
            Four left = *(const Four *)&staging.left[step][row];
            Four right = *(const Four *)&staging.right[step][column];
            EACH_CELL(i, j)
                sums.at[i][j] += left.at[i] * right.at[j];
        }
    }
}

// One channel of the rows that fall to this warp.
template <class Load> DEVICE void stage_transposed(float *channel, Load load) {
    UNROLL_NONE for (int base = threadIdx.x / WARP; base < TILE; base += STRIDE * WARPS) {
        UNROLL for (int step = 0; step < STRIDE; step++) {
            channel[base + step * WARPS] = load(base + step * WARPS);
        }
    }
}

// In these two, `tile` is a Walk (attention_walk.cuh). A warp that it leaves idle only helps to
// stage.

// result[i][j] = own[first_own + i] . other[the tile's position j]
template <class T, class Tile>
DEVICE Patch row_products(Staging &staging, const Tile &tile, HeadMatrix<T> own, int first_own,
                          HeadMatrix<T> other) {
    Patch sums = {};
    int channel = threadIdx.x % HALF;
    for (int first = 0; first < own.size; first += HALF) {
        int steps = own.size - first < HALF ? own.size - first : HALF;
        __syncthreads();
        if (channel / STRIDE * STRIDE < steps) {
            stage_transposed(staging.left[channel],
                             [&](int row) { return own.at(first_own + row, first + channel); });
            stage_transposed(staging.right[channel], [&](int row) {
                return other.at(tile.position(row), first + channel);
            });
        }
        __syncthreads();
        if (tile.busy)
            multiply_staged(staging, steps, sums);
    }
    return sums;
}

// sums[i][c] += the sum over j of weights[i][j] * other[the tile's position j][first_channel + c]
template <class T, class Tile>
DEVICE void add_weighted(Staging &staging, const Tile &tile, const Patch &weights,
                         HeadMatrix<T> other, int first_channel, Patch &sums) {
    constexpr int ROWS_AT_ONCE = THREADS / TILE;
    int channel = threadIdx.x % TILE;
    __syncthreads();
    if (tile.busy) {
        EACH_CELL(i, j)
            staging.left[patch_column(j)][patch_row(i)] = weights.at[i][j];
    }
    UNROLL_NONE for (int base = 0; base < tile.count; base += STRIDE * ROWS_AT_ONCE) {
        UNROLL for (int step = 0; step < STRIDE; step++) {
            int row = base + step * ROWS_AT_ONCE + threadIdx.x / TILE;
            staging.right[row][channel] = other.at(tile.position(row), first_channel + channel);
        }
    }
    __syncthreads();
    if (tile.busy)
        multiply_staged(staging, tile.count, sums);
}

#endif
