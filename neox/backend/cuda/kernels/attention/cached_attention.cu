// Attention for generation, as in flash-decoding: the keys that a token sees are split among
// blocks, and a second kernel merges their results in order. The splits follow from the token
// alone, so its result does not depend on what else is in the pass.
#include <float.h>

#include "backend/cuda/kernels/common.cuh"
#include "backend/heads.h"
#include "backend/softcap.h"

namespace {

constexpr int THREADS = 128;
constexpr int KEYS_AT_ONCE = THREADS; // each thread scores one
constexpr int CHANNELS = THREADS;     // of the output; a wider head takes several blocks
constexpr int MAX_SPLITS = 16;
constexpr int64_t MAX_PARTIAL_BYTES = 32 << 20; // a long prompt goes through in pieces

DEVICE int32_t integer_at(Tensor tensor, int64_t index) {
    return ((const int32_t *)tensor.address)[index];
}

template <class T> DEVICE T *row_at(Tensor tensor, int64_t row) {
    return (T *)tensor.address + row * tensor.columns;
}

template <class T> __global__ void remember(CachedAttention op) {
    int64_t token = blockIdx.x, key_head = blockIdx.y, slot = integer_at(op.slots, token);
    if (slot < 0)
        return;
    const T *source = row_at<T>(op.qkv.packed.value, token) + key_column(&op.qkv, key_head);
    T *destination =
        row_at<T>(op.cache, cache_row(&op.qkv, slot, key_head) + integer_at(op.positions, token));
    for (int64_t i = threadIdx.x; i < op.cache.columns; i += blockDim.x)
        destination[i] = source[i];
}

// The softmax over some of the keys: the highest score, and the sum of exp(score - peak).
struct alignas(8) Softmax {
    float peak, total;
};

// What the splits leave for the merge, for a piece of the tokens.
struct Partials {
    Softmax *softmaxes; // [tokens, heads, splits]
    float *sums;        // [tokens, heads, splits, head_size]: values weighted by exp(score - peak)
    int64_t first_token;
    int splits;
};

// One head of one token: the block's along x.
struct Query {
    int64_t token, first_partial;
    int head, slot, position;
    int first_key = 0, split_keys = 0, splits = 0; // padding has none

    DEVICE Query(const CachedAttention &op, const Partials &partials)
        : token(partials.first_token + blockIdx.x / unsigned(op.qkv.heads)),
          first_partial(int64_t(blockIdx.x) * partials.splits),
          head(blockIdx.x % unsigned(op.qkv.heads)), slot(integer_at(op.slots, token)),
          position(integer_at(op.positions, token)) {
        if (slot < 0)
            return;
        first_key = mask_first_key(&op.mask, token, position);
        split_keys = round_up(divide_up(position + 1 - first_key, MAX_SPLITS), KEYS_AT_ONCE);
        splits = (position - first_key) / split_keys + 1;
    }
};

template <class T> DEVICE float bias_at(const DistanceBias &bias, int64_t head, int distance) {
    float total = 0;
    if (bias.table.value.address)
        total = float(row_at<T>(bias.table.value, integer_at(bias.buckets, distance))[head]) *
                bias.table_scale;
    if (bias.slopes.address)
        total -= row_at<float>(bias.slopes, 0)[head] * bias.slope_scale * distance;
    return total;
}

template <class A>
DEVICE float score_key(const CachedAttention &op, const Query &query, int64_t first_row, int key) {
    if (key > query.position ||
        (op.mask.layout.address &&
         !mask_layout_row(&op.mask, query.head, query.position)[key / int(op.mask.block_size)]))
        return -INFINITY;
    int64_t column = query_column(&op.qkv, query.head);
    float sum = 0;
    UNROLL_SOME for (int channel = 0; channel < int(op.qkv.head_size); channel += A::WIDTH) {
        auto asked = A::load(op.qkv.packed.value, query.token, column + channel);
        auto cached = A::load(op.cache, first_row + key, channel);
        EACH_LANE(i, A)
            sum += asked.at[i] * cached.at[i];
    }
    return softcap(sum * op.scoring.scale, op.scoring.softcap) +
           bias_at<typename A::Element>(op.bias, query.head, query.position - key);
}

// To weigh the values, the threads form teams. A team takes a key, and its threads the channels.
template <class A> __global__ void attend_to_split(CachedAttention op, Partials partials) {
    constexpr int TEAM = CHANNELS / A::WIDTH, TEAMS = THREADS / TEAM;
    __shared__ float weights[KEYS_AT_ONCE], team_sums[TEAMS][CHANNELS];
    Query query(op, partials);
    int split = blockIdx.y, size = op.qkv.head_size;
    if (split >= query.splits)
        return;
    int64_t first_row = cache_row(&op.qkv, query.slot, query.head / heads_per_key(&op.qkv));
    int begin = query.first_key + split * query.split_keys;
    int end = min(begin + query.split_keys, query.position + 1);
    int team = threadIdx.x / TEAM, column = threadIdx.x % TEAM * A::WIDTH;
    int first_channel = blockIdx.z * CHANNELS;
    Softmax softmax = {-FLT_MAX, 0}; // finite, since a layout may hide the whole split
    typename A::Values sums = {};
    for (int first = begin; first < end; first += KEYS_AT_ONCE) {
        float score = score_key<A>(op, query, first_row, first + threadIdx.x);
        float highest = block_max(score);
        if (highest == -INFINITY)
            continue;
        float peak = fmaxf(softmax.peak, highest), shrink = expf(softmax.peak - peak);
        weights[threadIdx.x] = expf(score - peak);
        softmax = {peak, softmax.total * shrink + weights[threadIdx.x]};
        EACH_LANE(i, A)
            sums.at[i] *= shrink;
        __syncthreads();
        int count = first_channel + column < size ? min(end - first, KEYS_AT_ONCE) : 0;
        UNROLL_SOME for (int key = team; key < count; key += TEAMS) {
            auto value = A::load(op.cache, first_row + first + key, size + first_channel + column);
            EACH_LANE(i, A)
                sums.at[i] += weights[key] * value.at[i];
        }
    }
    EACH_LANE(i, A)
        team_sums[team][column + i] = sums.at[i];
    softmax.total = block_sum(softmax.total); // its barriers serve team_sums too
    float sum = 0;
    UNROLL for (int other = 0; other < TEAMS; other++) {
        sum += team_sums[other][threadIdx.x];
    }
    int channel = first_channel + threadIdx.x;
    if (channel < size)
        partials.sums[(query.first_partial + split) * size + channel] = sum;
    if (channel == 0)
        partials.softmaxes[query.first_partial + split] = softmax;
}

template <class T> __global__ void merge_splits(CachedAttention op, Partials partials) {
    Query query(op, partials);
    int size = op.qkv.head_size, channel = blockIdx.y * CHANNELS + threadIdx.x;
    if (channel >= size)
        return;
    const Softmax *softmaxes = partials.softmaxes + query.first_partial;
    float peak = -FLT_MAX, total = 0, sum = 0;
    UNROLL_SOME for (int split = 0; split < query.splits; split++) {
        peak = fmaxf(peak, softmaxes[split].peak);
    }
    UNROLL_SOME for (int split = 0; split < query.splits; split++) {
        float shrink = expf(softmaxes[split].peak - peak);
        total += softmaxes[split].total * shrink;
        sum += partials.sums[(query.first_partial + split) * size + channel] * shrink;
    }
    row_at<T>(op.output, query.token)[query.head * size + channel] =
        T(query.splits ? sum / total : 0);
}

} // namespace

void cuda_attend_to_cache(Backend *backend, const CachedAttention *operation) {
    CachedAttention op = *operation;
    op.scoring.scale = scoring_scale(op.scoring, op.qkv.head_size);
    int64_t tokens = op.output.rows, heads = op.qkv.heads, size = op.qkv.head_size;
    int splits = min_i64(divide_up(op.qkv.sequence_length, KEYS_AT_ONCE), MAX_SPLITS);
    int64_t token_bytes = heads * splits * int64_t(sizeof(Softmax) + size * sizeof(float));
    int64_t piece = min_i64(tokens, divide_up(MAX_PARTIAL_BYTES, token_bytes));
    Softmax *scratch = (Softmax *)backend_scratch(backend, piece * token_bytes);
    with_access(op.output.dtype, size, [&](auto access) {
        using A = decltype(access);
        using T = typename A::Element;
        launch(backend, remember<T>, dim3(tokens, op.qkv.key_heads), THREADS, op);
        for (int64_t first = 0; first < tokens; first += piece) {
            Partials partials = {.softmaxes = scratch,
                                 .sums = (float *)(scratch + piece * heads * splits),
                                 .first_token = first,
                                 .splits = splits};
            unsigned queries = min_i64(piece, tokens - first) * heads;
            unsigned widths = divide_up(size, CHANNELS);
            launch(backend, attend_to_split<A>, dim3(queries, splits, widths), THREADS, op,
                   partials);
            launch(backend, merge_splits<T>, dim3(queries, widths), THREADS, op, partials);
        }
    });
}
