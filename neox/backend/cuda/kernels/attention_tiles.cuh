// Products of tiles. A block's threads form a square, each holding PATCH x PATCH of any tile. A
// tile's rows are the block's own positions, so a warp has WARP_ROWS of them to itself.
#ifndef NEOX_BACKEND_CUDA_KERNELS_ATTENTION_TILES_CUH
#define NEOX_BACKEND_CUDA_KERNELS_ATTENTION_TILES_CUH

#include "backend/cuda/kernels/common.cuh"

constexpr int TILE = 64, PATCH = 4, SIDE = TILE / PATCH, THREADS = SIDE * SIDE;
constexpr int HALF = TILE / 2, WARPS = THREADS / WARP, WARP_ROWS = TILE / WARPS;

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
    int64_t stride;
    int length, size;

    DEVICE float at(int position, int channel) const {
        return position < length && channel < size ? float(data[position * stride + channel]) : 0;
    }

    DEVICE void write(int first_position, int first_channel, const Patch &patch) const {
        EACH_CELL(i, j) {
            int position = first_position + patch_row(i), channel = first_channel + patch_column(j);
            if (position < length && channel < size)
                data[position * stride + channel] = T(patch.at[i][j]);
        }
    }
};

DEVICE void multiply_staged(const Staging &staging, int steps, Patch &sums) {
    int row = patch_row(0), column = patch_column(0);
    UNROLL_SOME for (int step = 0; step < steps; step++) {
        using Four = Access<float, PATCH>::Stored;
        Four left = *(const Four *)&staging.left[step][row];
        Four right = *(const Four *)&staging.right[step][column];
        EACH_CELL(i, j)
            sums.at[i][j] += left.at[i] * right.at[j];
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
        if (channel < steps) {
            UNROLL_SOME for (int row = threadIdx.x / HALF; row < TILE; row += THREADS / HALF) {
                staging.left[channel][row] = own.at(first_own + row, first + channel);
                staging.right[channel][row] = other.at(tile.position(row), first + channel);
            }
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
    int channel = threadIdx.x % TILE;
    __syncthreads();
    if (tile.busy) {
        EACH_CELL(i, j)
            staging.left[patch_column(j)][patch_row(i)] = weights.at[i][j];
    }
    UNROLL_SOME for (int row = threadIdx.x / TILE; row < tile.count; row += THREADS / TILE) {
        staging.right[row][channel] = other.at(tile.position(row), first_channel + channel);
    }
    __syncthreads();
    if (tile.busy)
        multiply_staged(staging, tile.count, sums);
}

#endif
