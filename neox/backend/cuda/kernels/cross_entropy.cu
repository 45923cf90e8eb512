// A block takes one token's logits. It reads them once for the softmax's peak and total, and again,
// from cache, to overwrite them with their gradient.
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int MOST_THREADS = 1024;

// Rows are padded to whole accesses, and what is in the padding must not count.
template <class A>
DEVICE typename A::Values load_logits(Tensor padded, int64_t column, int64_t vocabulary) {
    auto logits = A::load(padded, blockIdx.x, column);
    if (column + A::WIDTH > vocabulary) {
        EACH_LANE(i, A)
            logits.at[i] = column + i < vocabulary ? logits.at[i] : -INFINITY;
    }
    return logits;
}

template <class A> __global__ void __launch_bounds__(MOST_THREADS) cross_entropy(CrossEntropy op) {
    int64_t token = blockIdx.x, vocabulary = op.logits.columns;
    int64_t first = threadIdx.x * A::WIDTH, step = blockDim.x * A::WIDTH;
    int32_t label = ((const int32_t *)op.labels.address)[token];
    Tensor padded = op.logits;
    padded.columns = op.row_stride;

    // Read before the barriers below, which is to say before anything is overwritten.
    using Single = Access<typename A::Element, 1>;
    float target = label >= 0 ? Single::load(padded, token, label).at[0] : 0;

    float own_peak = -INFINITY, total = 0;
    for (int64_t column = first; column < vocabulary; column += step) {
        auto logits = load_logits<A>(padded, column, vocabulary);
        float peak = own_peak;
        EACH_LANE(i, A)
            peak = fmaxf(peak, logits.at[i]);
        total *= __expf(own_peak - peak);
        EACH_LANE(i, A)
            total += __expf(logits.at[i] - peak);
        own_peak = peak;
    }
    float peak = block_max(own_peak);
    total = block_sum(total * __expf(own_peak - peak));
    if (threadIdx.x == 0)
        ((float *)op.losses.address)[token] = label >= 0 ? logf(total) + (peak - target) : 0;
    if (!op.loss_weight.address)
        return;

    float weight = label >= 0 ? *(const float *)op.loss_weight.address : 0, scale = weight / total;
    for (int64_t column = first; column < vocabulary; column += step) {
        auto values = load_logits<A>(padded, column, vocabulary);
        EACH_LANE(i, A)
            values.at[i] = __expf(values.at[i] - peak) * scale - (column + i == label ? weight : 0);
        A::store(padded, token, column, values);
    }
}

} // namespace

void cuda_cross_entropy(Backend *backend, const CrossEntropy *operation) {
    Tensor logits = operation->logits;
    with_element_type(logits.dtype, [&](auto element) {
        using A = Access<decltype(element), 16 / sizeof element>;
        // Large blocks mean few rows in flight, which then stay in cache for their second reading.
        int64_t threads = round_up(divide_up(logits.columns, 4 * A::WIDTH), WARP);
        launch(backend, cross_entropy<A>, logits.rows, min_i64(threads, MOST_THREADS), *operation);
    });
}
