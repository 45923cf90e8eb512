// Attention in tiles, for whatever cuDNN is not given: fp32, odd head sizes, masks and biases.
// Memory is linear in the length. It uses no tensor cores, so it is exact in fp32, and slower.
//
// A block owns TILE positions of one head and TILE of its output channels, and walks over the tiles
// of positions that those meet. Backward runs once by queries and once by keys, so that no two
// blocks write to one place. Each kernel has a PLAIN form, which knows of no mask or bias.
#include <float.h>

#include <type_traits>

#include "backend/cuda/kernels/attention_walk.cuh"

namespace {

__shared__ Staging staging;

// This block's work on one head of one sample.
template <class T, bool PLAIN, Owner OWNER> struct Work {
    using Tiles = std::conditional_t<PLAIN, CausalWalk<OWNER>, MaskedWalk<OWNER>>;

    const Attention &op;
    int sample_head;
    Share own;
    int size, first_channel;
    float scale, slope = 0;

    // Late queries and early keys have the most to do, and start first.
    DEVICE Work(const Attention &op, int sample_head)
        : op(op), sample_head(sample_head),
          own{sample_head / int(op.qkv.heads) * op.qkv.sequence_length,
              sample_head % int(op.qkv.heads), int(op.qkv.sequence_length),
              int(OWNER == BY_QUERIES ? gridDim.y - 1 - blockIdx.y : blockIdx.y) * TILE},
          size(op.qkv.head_size), first_channel(blockIdx.z * TILE), scale(rsqrtf(size)) {
        if (!PLAIN && op.bias.slopes.address)
            slope = ((const float *)op.bias.slopes.address)[own.head] * op.bias.slope_scale;
    }

    DEVICE Tiles walk() const {
        return Tiles(op.mask, own);
    }

    DEVICE HeadMatrix<T> within(Tensor tensor, int column) const {
        return {(T *)tensor.address + own.first_token * tensor.columns + column,
                int(tensor.columns), own.length, size};
    }

    DEVICE HeadMatrix<T> outputs(Tensor tensor) const {
        return within(tensor, own.head * size);
    }

    DEVICE HeadMatrix<T> queries(Tensor packed) const {
        return within(packed, int(query_column(&op.qkv, own.head)));
    }

    DEVICE HeadMatrix<T> keys(Tensor packed) const {
        return within(packed, int(key_column(&op.qkv, own.head / heads_per_key(&op.qkv))));
    }

    DEVICE HeadMatrix<T> values(Tensor packed) const {
        HeadMatrix<T> matrix = keys(packed);
        matrix.data += size;
        return matrix;
    }

    DEVICE float &per_query(Tensor tensor, int query) const {
        return ((float *)tensor.address)[int64_t(sample_head) * own.length + query];
    }

    DEVICE RowMask dropout_of(int query) const {
        Dropout dropout = op.dropout;
        dropout.key = random_at(dropout.key, op.first_head + own.head);
        dropout.first_row += own.first_token;
        return RowMask(dropout, query);
    }

    DEVICE int bucket(int query, int key) const {
        return ((const int32_t *)op.bias.buckets.address)[query - key];
    }

    // Only for a key that the query sees.
    DEVICE float score(float product, int query, int key) const {
        if (PLAIN)
            return product * scale;
        float bias = -slope * float(query - key);
        if (const T *table = (const T *)op.bias.table.value.address)
            bias +=
                float(table[bucket(query, key) * op.qkv.heads + own.head]) * op.bias.table_scale;
        return product * scale + bias;
    }
};

// The softmax of this thread's rows, over the tiles so far. A row may have seen nothing yet.
struct RunningSoftmax {
    float peaks[PATCH] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX}, totals[PATCH] = {};

    // Turns products into weights after dropout, and rescales `output` to match them.
    template <class W>
    DEVICE void take(const W &work, const typename W::Tiles &tile, Patch &weights, Patch &output) {
        UNROLL for (int i = 0; i < PATCH; i++) {
            float *row = weights.at[i], peak = peaks[i];
            UNROLL for (int j = 0; j < PATCH; j++) {
                row[j] =
                    tile.sees(i, j) ? work.score(row[j], tile.query(i), tile.key(j)) : -INFINITY;
                peak = fmaxf(peak, row[j]);
            }
            peak = warp_max<SIDE>(peak);
            float shrink = __expf(peaks[i] - peak);
            peaks[i] = peak;
            totals[i] *= shrink;
            UNROLL for (int j = 0; j < PATCH; j++) {
                row[j] = __expf(row[j] - peak);
                totals[i] += row[j];
                output.at[i][j] *= shrink;
            }
        }
        if (work.op.dropout.probability == 0)
            return;
        UNROLL for (int i = 0; i < PATCH; i++) {
            RowMask dropout = work.dropout_of(tile.query(i));
            UNROLL for (int j = 0; j < PATCH; j++) {
                weights.at[i][j] *= dropout.factor(tile.key(j));
            }
        }
    }
};

template <class T, bool PLAIN>
__global__ void __launch_bounds__(THREADS, PLAIN ? 3 : 2) attention_forward(Attention op) {
    Work<T, PLAIN, BY_QUERIES> work(op, blockIdx.x);
    Tensor packed = op.qkv.packed.value;
    HeadMatrix<T> queries = work.queries(packed), keys = work.keys(packed);
    HeadMatrix<T> values = work.values(packed);
    int first_query = work.own.first;
    Patch output = {};
    RunningSoftmax softmax;
    for (auto tile = work.walk(); tile.next();) {
        Patch weights = row_products(staging, tile, queries, first_query, keys);
        if (tile.busy)
            softmax.take(work, tile, weights, output);
        add_weighted(staging, tile, weights, values, work.first_channel, output);
    }
    if (!work.own.occupies_this_warp())
        return;
    UNROLL for (int i = 0; i < PATCH; i++) {
        int query = first_query + patch_row(i);
        float total = warp_sum<SIDE>(softmax.totals[i]);
        UNROLL for (int j = 0; j < PATCH; j++) {
            output.at[i][j] *= __fdividef(1, total);
        }
        if (query < work.own.length && work.first_channel + patch_column(0) == 0)
            work.per_query(op.log_sum_exp, query) = softmax.peaks[i] + logf(total);
    }
    work.outputs(op.output.value).write(first_query, work.first_channel, output);
}

// For each query, the dot product of its output and that output's gradient.
template <class T> __global__ void attention_agreements(Attention op, Tensor agreements) {
    constexpr int LANES = THREADS / TILE;
    Work<T, true, BY_QUERIES> work(op, blockIdx.x);
    HeadMatrix<T> output = work.outputs(op.output.value);
    HeadMatrix<T> gradient = work.outputs(op.output.gradient);
    if (!work.own.occupies_this_warp())
        return;
    int query = work.own.first + threadIdx.x / LANES;
    float sum = 0;
    UNROLL_SOME for (int channel = threadIdx.x % LANES; channel < work.size; channel += LANES) {
        sum += output.at(query, channel) * gradient.at(query, channel);
    }
    sum = warp_sum<LANES>(sum);
    if (threadIdx.x % LANES == 0 && query < work.own.length)
        work.per_query(agreements, query) = sum;
}

// Turns products into probabilities after dropout, and the gradients of those into the products'.
template <class W>
DEVICE void differentiate(const W &work, const typename W::Tiles &tile, Tensor agreements,
                          Patch &products, Patch &gradients) {
    UNROLL for (int q = 0; q < PATCH; q++) {
        int query = tile.query(q);
        bool exists = query < work.own.length;
        float log_sum_exp = exists ? work.per_query(work.op.log_sum_exp, query) : 0;
        float agreement = exists ? work.per_query(agreements, query) : 0;
        RowMask dropout = work.dropout_of(query);
        UNROLL for (int k = 0; k < PATCH; k++) {
            float &product = tile.cell(products, q, k), &gradient = tile.cell(gradients, q, k);
            bool sees = tile.sees(q, k);
            float weight = sees ? __expf(work.score(product, query, tile.key(k)) - log_sum_exp) : 0;
            product = weight * dropout.factor(tile.key(k));
            gradient = sees ? (product * gradient - weight * agreement) * work.scale : 0;
        }
    }
}

// Each warp of each sample has a copy of the bias table's gradient to add to, and each bucket is
// one lane's, so nothing is added in an order left to chance.
template <class W> DEVICE float &table_sum(const W &work, Tensor copies, int bucket) {
    unsigned heads = work.op.qkv.heads;
    int64_t block = int64_t(blockIdx.x / heads) * gridDim.y + blockIdx.y;
    int64_t row = block * WARPS + threadIdx.x / WARP;
    return ((float *)copies.address)[row * copies.columns + bucket * heads + work.own.head];
}

template <class W> DEVICE void clear_table_sums(const W &work, Tensor copies) {
    for (int bucket = threadIdx.x % WARP; bucket < work.op.bias.table.value.rows; bucket += WARP)
        table_sum(work, copies, bucket) = 0;
}

// Takes the buckets that occur, from the highest down. Far from the diagonal there is only one.
template <class W>
DEVICE void add_table_sums(const W &work, const typename W::Tiles &tile, const Patch &gradients,
                           Tensor copies) {
    int buckets[PATCH][PATCH];
    EACH_CELL(i, j)
        buckets[i][j] = tile.sees(i, j) ? work.bucket(tile.query(i), tile.key(j)) : -1;
    for (int bucket = INT32_MAX;;) {
        int highest = -1;
        EACH_CELL(i, j)
            highest = buckets[i][j] < bucket && buckets[i][j] > highest ? buckets[i][j] : highest;
        bucket = int(warp_max(float(highest)));
        if (bucket < 0)
            return;
        float sum = 0;
        EACH_CELL(i, j)
            sum += buckets[i][j] == bucket ? gradients.at[i][j] : 0;
        sum = warp_sum(sum);
        if (int(threadIdx.x) % WARP == bucket % WARP)
            table_sum(work, copies, bucket) += sum * (work.op.bias.table_scale / work.scale);
    }
}

template <class T, bool PLAIN>
__global__ void __launch_bounds__(THREADS, 2)
    attention_query_gradients(Attention op, Tensor agreements, Tensor table_copies) {
    Work<T, PLAIN, BY_QUERIES> work(op, blockIdx.x);
    Tensor packed = op.qkv.packed.value;
    HeadMatrix<T> queries = work.queries(packed), keys = work.keys(packed);
    HeadMatrix<T> values = work.values(packed), incoming = work.outputs(op.output.gradient);
    int first_query = work.own.first;
    Patch sums = {};
    bool sums_table = !PLAIN && table_copies.address && blockIdx.z == 0;
    if (sums_table)
        clear_table_sums(work, table_copies);
    for (auto tile = work.walk(); tile.next();) {
        Patch products = row_products(staging, tile, queries, first_query, keys);
        Patch gradients = row_products(staging, tile, incoming, first_query, values);
        if (tile.busy)
            differentiate(work, tile, agreements, products, gradients);
        if (tile.busy && sums_table)
            add_table_sums(work, tile, gradients, table_copies);
        add_weighted(staging, tile, gradients, keys, work.first_channel, sums);
    }
    work.queries(op.qkv.packed.gradient).write(first_query, work.first_channel, sums);
}

// A block takes a key head, and in turn each head that shares it.
template <class T, bool PLAIN>
__global__ void __launch_bounds__(THREADS, 1)
    attention_key_gradients(Attention op, Tensor agreements) {
    Tensor packed = op.qkv.packed.value;
    int sharers = heads_per_key(&op.qkv);
    Patch key_sums = {}, value_sums = {};
    for (int sharer = 0; sharer < sharers; sharer++) {
        Work<T, PLAIN, BY_KEYS> work(op, blockIdx.x * sharers + sharer);
        HeadMatrix<T> queries = work.queries(packed), keys = work.keys(packed);
        HeadMatrix<T> values = work.values(packed), incoming = work.outputs(op.output.gradient);
        int first_key = work.own.first;
        for (auto tile = work.walk(); tile.next();) {
            Patch products = row_products(staging, tile, keys, first_key, queries);
            Patch gradients = row_products(staging, tile, values, first_key, incoming);
            if (tile.busy)
                differentiate(work, tile, agreements, products, gradients);
            add_weighted(staging, tile, products, incoming, work.first_channel, value_sums);
            add_weighted(staging, tile, gradients, queries, work.first_channel, key_sums);
        }
        if (sharer == sharers - 1) {
            work.keys(op.qkv.packed.gradient).write(first_key, work.first_channel, key_sums);
            work.values(op.qkv.packed.gradient).write(first_key, work.first_channel, value_sums);
        }
    }
}

dim3 grid_of(const Attention &op) {
    return dim3(op.log_sum_exp.rows, divide_up(op.qkv.sequence_length, TILE),
                divide_up(op.qkv.head_size, TILE));
}

} // namespace

void cuda_tiled_attention_forward(Backend *backend, const Attention *operation) {
    bool plain = !cuda_attention_extra(operation);
    with_element_type(operation->output.value.dtype, [&](auto element) {
        using T = decltype(element);
        launch(backend, plain ? attention_forward<T, true> : attention_forward<T, false>,
               grid_of(*operation), THREADS, *operation);
    });
}

void cuda_tiled_attention_backward(Backend *backend, const Attention *operation) {
    const Attention &op = *operation;
    bool plain = !cuda_attention_extra(operation);
    dim3 grid = grid_of(op), key_grid(grid.x / heads_per_key(&op.qkv), grid.y, grid.z);
    Tensor agreements = op.log_sum_exp, table = op.bias.table.gradient;
    Tensor copies = {0, DTYPE_F32, grid.x / op.qkv.heads * grid.y * WARPS, tensor_elements(table)};
    agreements.address = backend_scratch(backend, tensor_bytes(agreements) + tensor_bytes(copies));
    if (tensor_present(table))
        copies.address = agreements.address + tensor_bytes(agreements);
    with_element_type(op.output.value.dtype, [&](auto element) {
        using T = decltype(element);
        launch(backend, attention_agreements<T>, dim3(grid.x, grid.y), THREADS, op, agreements);
        launch(backend,
               plain ? attention_query_gradients<T, true> : attention_query_gradients<T, false>,
               grid, THREADS, op, agreements, copies);
        launch(backend,
               plain ? attention_key_gradients<T, true> : attention_key_gradients<T, false>,
               key_grid, THREADS, op, agreements);
    });
    cuda_add_column_sums(backend, copies, table);
}
