#include "backend/cuda/kernels/common.cuh"

namespace {

// The token's row of the table, or -1.
DEVICE int32_t word_of(const Embedding &op, int64_t token) {
    int64_t row = ((const int32_t *)op.ids.address)[token] - op.first_id;
    return row >= 0 && row < op.words.value.rows ? row : -1;
}

template <class A> __global__ void embedding_forward(Embedding op) {
    int64_t column = band_column<A>();
    if (column >= op.output.value.columns)
        return;
    Band band = this_band(op.ids);
    UNROLL_SOME for (int64_t token = band.first; token < band.end; token++) {
        int32_t word = word_of(op, token);
        auto sum = word >= 0 ? A::load(op.words.value, word, column) : typename A::Values{};
        auto position = A::load_optional(op.positions.value, token % op.sequence_length, column);
        EACH_LANE(i, A)
            sum.at[i] += position.at[i];
        A::store(op.output.value, token, column, sum);
    }
}

// Tokens collide on rows of the table. Rather than add atomically, in an order left to chance, each
// warp owns the ids that leave one remainder, and looks through all of the tokens for them.
template <class A> __global__ void word_gradients(Embedding op) {
    int64_t column = band_column<A>();
    bool active = column < op.output.gradient.columns;
    typename A::Values sum = {};
    int32_t summing = -1;
    for (int64_t first = 0; first < op.ids.rows; first += WARP) {
        int64_t token = first + threadIdx.x;
        int32_t seen = token < op.ids.rows ? word_of(op, token) : -1;
        unsigned owned = __ballot_sync(WHOLE_WARP, seen >= 0 && seen % gridDim.x == blockIdx.x);
        for (; active && owned; owned &= owned - 1) {
            token = first + __ffs(owned) - 1;
            // A frequent word goes on summing in registers until another one interrupts it.
            if (word_of(op, token) != summing && summing >= 0) {
                A::Wide::add_to(op.words.gradient, summing, column, sum);
                sum = {};
            }
            summing = word_of(op, token);
            auto gradient = A::load(op.output.gradient, token, column);
            EACH_LANE(i, A)
                sum.at[i] += gradient.at[i];
        }
    }
    if (summing >= 0)
        A::Wide::add_to(op.words.gradient, summing, column, sum);
}

template <class A> __global__ void position_gradients(Embedding op) {
    int64_t column = band_column<A>();
    if (column >= op.output.gradient.columns)
        return;
    typename A::Values sum = {};
    for (int64_t token = blockIdx.x; token < op.ids.rows; token += op.sequence_length) {
        auto gradient = A::load(op.output.gradient, token, column);
        EACH_LANE(i, A)
            sum.at[i] += gradient.at[i];
    }
    A::Wide::add_to(op.positions.gradient, blockIdx.x, column, sum);
}

} // namespace

void cuda_embedding_forward(Backend *backend, const Embedding *operation) {
    Tensor output = operation->output.value;
    with_access(output.dtype, output.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, embedding_forward<A>, band_grid<A>(output), BAND_THREADS, *operation);
    });
}

void cuda_embedding_backward(Backend *backend, const Embedding *operation) {
    Tensor gradient = operation->output.gradient;
    int64_t owners = min_i64(1024, divide_up(gradient.rows, 8));
    with_access(gradient.dtype, gradient.columns, [&](auto access) {
        using A = decltype(access);
        int64_t across = divide_up(gradient.columns, WARP * A::WIDTH);
        if (tensor_present(operation->words.gradient))
            launch(backend, word_gradients<A>, dim3(owners, across), WARP, *operation);
        if (tensor_present(operation->positions.gradient))
            launch(backend, position_gradients<A>, dim3(operation->sequence_length, across), WARP,
                   *operation);
    });
}
