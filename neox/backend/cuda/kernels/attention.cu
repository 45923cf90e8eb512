// Causal attention in tiles, for whatever cuDNN refuses: fp32, odd head sizes, or no cuDNN at all.
// Memory is linear in the length. It uses no tensor cores, so it is exact in fp32, and slower.
//
// A block owns TILE positions of one head and TILE of its output channels, and walks over the tiles
// of positions that those meet. Its threads form a square, each holding PATCH x PATCH of any tile.
// Backward runs once by queries and once by keys, so that no two blocks write to one place.
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int TILE = 64, PATCH = 4, SIDE = TILE / PATCH, THREADS = SIDE * SIDE;
constexpr int HALF = TILE / 2;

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

// This block's share of the work.
template <class T> struct Work {
    const Attention &op;
    int length, size;
    int64_t sample_head, first_token, head;
    int first_position, first_channel;
    float scale;

    // Late queries and early keys have the most to do, and start first.
    DEVICE Work(const Attention &op, bool by_queries)
        : op(op), length(op.qkv.sequence_length), size(op.qkv.head_size), sample_head(blockIdx.x),
          first_token(sample_head / op.qkv.heads * length), head(sample_head % op.qkv.heads),
          first_position((by_queries ? gridDim.y - 1 - blockIdx.y : blockIdx.y) * TILE),
          first_channel(blockIdx.z * TILE), scale(rsqrtf(size)) {
    }

    DEVICE HeadMatrix<T> within(Tensor tensor, int64_t index) const {
        return {(T *)tensor.address + first_token * tensor.columns + index * size, tensor.columns,
                length, size};
    }

    // Part 0, 1 or 2 of a packed tensor: queries, keys or values.
    DEVICE HeadMatrix<T> part(Tensor packed, int index) const {
        return within(packed, 3 * head + index);
    }

    DEVICE float &per_query(Tensor tensor, int query) const {
        return ((float *)tensor.address)[sample_head * length + query];
    }

    DEVICE float keep(int query, int key) const {
        if (op.dropout.probability == 0)
            return 1;
        Dropout dropout = op.dropout;
        dropout.key = random_at(dropout.key, op.first_head + head);
        return RowMask(dropout, first_token + query).factor(key);
    }
};

DEVICE void multiply_staged(const Staging &staging, int steps, Patch &sums) {
    UNROLL_SOME for (int step = 0; step < steps; step++) {
        using Four = Access<float, PATCH>::Stored;
        Four left = *(const Four *)&staging.left[step][patch_row(0)];
        Four right = *(const Four *)&staging.right[step][patch_column(0)];
        EACH_CELL(i, j)
            sums.at[i][j] += left.at[i] * right.at[j];
    }
}

// result[i][j] = a[first_a + i] . b[first_b + j]
template <class T>
DEVICE Patch row_products(Staging &staging, HeadMatrix<T> a, int first_a, HeadMatrix<T> b,
                          int first_b) {
    Patch sums = {};
    for (int first = 0; first < a.size; first += HALF) {
        __syncthreads();
        for (int cell = threadIdx.x; cell < TILE * HALF; cell += THREADS) {
            int position = cell / HALF, channel = cell % HALF;
            staging.left[channel][position] = a.at(first_a + position, first + channel);
            staging.right[channel][position] = b.at(first_b + position, first + channel);
        }
        __syncthreads();
        multiply_staged(staging, HALF, sums);
    }
    return sums;
}

// sums[i][c] += the sum over j of weights[i][j] * matrix[first_position + j][first_channel + c]
template <class T>
DEVICE void add_weighted(Staging &staging, const Patch &weights, HeadMatrix<T> matrix,
                         int first_position, int first_channel, Patch &sums) {
    __syncthreads();
    EACH_CELL(i, j)
        staging.left[patch_column(j)][patch_row(i)] = weights.at[i][j];
    for (int cell = threadIdx.x; cell < TILE * TILE; cell += THREADS)
        staging.right[cell / TILE][cell % TILE] =
            matrix.at(first_position + cell / TILE, first_channel + cell % TILE);
    __syncthreads();
    multiply_staged(staging, TILE, sums);
}

template <class T> __global__ void __launch_bounds__(THREADS) attention_forward(Attention op) {
    __shared__ Staging staging;
    Work<T> work(op, true);
    Tensor packed = op.qkv.packed.value;
    Patch output = {};
    float peaks[PATCH] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, totals[PATCH] = {};
    for (int first_key = 0; first_key <= work.first_position; first_key += TILE) {
        Patch weights = row_products(staging, work.part(packed, 0), work.first_position,
                                     work.part(packed, 1), first_key);
        UNROLL for (int i = 0; i < PATCH; i++) {
            int query = work.first_position + patch_row(i);
            float *row = weights.at[i], peak = peaks[i];
            UNROLL for (int j = 0; j < PATCH; j++) {
                row[j] = first_key + patch_column(j) <= query ? row[j] * work.scale : -INFINITY;
                peak = fmaxf(peak, row[j]);
            }
            peak = warp_max<SIDE>(peak);
            float shrink = __expf(peaks[i] - peak);
            peaks[i] = peak;
            totals[i] *= shrink;
            UNROLL for (int j = 0; j < PATCH; j++) {
                row[j] = __expf(row[j] - peak);
                totals[i] += row[j];
                row[j] *= work.keep(query, first_key + patch_column(j));
                output.at[i][j] *= shrink;
            }
        }
        add_weighted(staging, weights, work.part(packed, 2), first_key, work.first_channel, output);
    }
    UNROLL for (int i = 0; i < PATCH; i++) {
        int query = work.first_position + patch_row(i);
        float total = warp_sum<SIDE>(totals[i]);
        UNROLL for (int j = 0; j < PATCH; j++) {
            output.at[i][j] /= total;
        }
        if (query < work.length && work.first_channel + patch_column(0) == 0)
            work.per_query(op.log_sum_exp, query) = peaks[i] + logf(total);
    }
    work.within(op.output.value, work.head).write(work.first_position, work.first_channel, output);
}

// For each query, the dot product of its output and that output's gradient. A warp takes a query.
template <class T> __global__ void attention_agreements(Attention op, Tensor agreements) {
    Work<T> work(op, false);
    HeadMatrix<T> output = work.within(op.output.value, work.head);
    HeadMatrix<T> gradient = work.within(op.output.gradient, work.head);
    for (int row = threadIdx.x / WARP; row < TILE && work.first_position + row < work.length;
         row += THREADS / WARP) {
        int query = work.first_position + row;
        float sum = 0;
        for (int channel = threadIdx.x % WARP; channel < work.size; channel += WARP)
            sum += output.at(query, channel) * gradient.at(query, channel);
        sum = warp_sum(sum);
        if (threadIdx.x % WARP == 0)
            work.per_query(agreements, query) = sum;
    }
}

// Turns a score into its probability after dropout, and the gradient of that into the score's.
template <class T>
DEVICE void differentiate(const Work<T> &work, Tensor agreements, int query, int key, float &score,
                          float &gradient) {
    if (key > query || query >= work.length) {
        score = gradient = 0;
        return;
    }
    float weight = __expf(score * work.scale - work.per_query(work.op.log_sum_exp, query));
    score = weight * work.keep(query, key);
    gradient = (score * gradient - weight * work.per_query(agreements, query)) * work.scale;
}

template <class T>
__global__ void __launch_bounds__(THREADS)
    attention_query_gradients(Attention op, Tensor agreements) {
    __shared__ Staging staging;
    Work<T> work(op, true);
    Tensor packed = op.qkv.packed.value;
    int first_query = work.first_position;
    Patch sums = {};
    for (int first_key = 0; first_key <= first_query; first_key += TILE) {
        Patch scores = row_products(staging, work.part(packed, 0), first_query,
                                    work.part(packed, 1), first_key);
        Patch gradients = row_products(staging, work.within(op.output.gradient, work.head),
                                       first_query, work.part(packed, 2), first_key);
        EACH_CELL(i, j)
            differentiate(work, agreements, first_query + patch_row(i), first_key + patch_column(j),
                          scores.at[i][j], gradients.at[i][j]);
        add_weighted(staging, gradients, work.part(packed, 1), first_key, work.first_channel, sums);
    }
    work.part(op.qkv.packed.gradient, 0).write(first_query, work.first_channel, sums);
}

template <class T>
__global__ void __launch_bounds__(THREADS)
    attention_key_gradients(Attention op, Tensor agreements) {
    __shared__ Staging staging;
    Work<T> work(op, false);
    Tensor packed = op.qkv.packed.value;
    HeadMatrix<T> incoming = work.within(op.output.gradient, work.head);
    int first_key = work.first_position;
    Patch key_sums = {}, value_sums = {};
    for (int first_query = first_key; first_query < work.length; first_query += TILE) {
        Patch scores = row_products(staging, work.part(packed, 1), first_key, work.part(packed, 0),
                                    first_query);
        Patch gradients =
            row_products(staging, work.part(packed, 2), first_key, incoming, first_query);
        EACH_CELL(i, j)
            differentiate(work, agreements, first_query + patch_column(j), first_key + patch_row(i),
                          scores.at[i][j], gradients.at[i][j]);
        add_weighted(staging, scores, incoming, first_query, work.first_channel, value_sums);
        add_weighted(staging, gradients, work.part(packed, 0), first_query, work.first_channel,
                     key_sums);
    }
    work.part(op.qkv.packed.gradient, 1).write(first_key, work.first_channel, key_sums);
    work.part(op.qkv.packed.gradient, 2).write(first_key, work.first_channel, value_sums);
}

dim3 grid_of(const Attention &op) {
    return dim3(op.log_sum_exp.rows, divide_up(op.qkv.sequence_length, TILE),
                divide_up(op.qkv.head_size, TILE));
}

} // namespace

void cuda_tiled_attention_forward(Backend *backend, const Attention *operation) {
    with_element_type(operation->output.value.dtype, [&](auto element) {
        launch(backend, attention_forward<decltype(element)>, grid_of(*operation), THREADS,
               *operation);
    });
}

void cuda_tiled_attention_backward(Backend *backend, const Attention *operation) {
    Tensor agreements = operation->log_sum_exp;
    agreements.address = backend_scratch(backend, tensor_bytes(agreements));
    dim3 grid = grid_of(*operation);
    with_element_type(operation->output.value.dtype, [&](auto element) {
        using T = decltype(element);
        launch(backend, attention_agreements<T>, dim3(grid.x, grid.y), THREADS, *operation,
               agreements);
        launch(backend, attention_query_gradients<T>, grid, THREADS, *operation, agreements);
        launch(backend, attention_key_gradients<T>, grid, THREADS, *operation, agreements);
    });
}
