// Passes over the gradient: adding to it, its norm, and then clip + update + cast + clear in one.
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int64_t SQUARES_PER_BLOCK = 1 << 16;

template <class A> __global__ void accumulate(Accumulate op, int64_t count) {
    int64_t at = global_thread() * A::WIDTH;
    if (at < count)
        A::add_to(op.total, 0, at, A::load(op.addend, 0, at));
}

template <class A> __global__ void sum_squares(Tensor input, int64_t count, float *partial_sums) {
    int64_t first = blockIdx.x * SQUARES_PER_BLOCK;
    int64_t end = first + SQUARES_PER_BLOCK < count ? first + SQUARES_PER_BLOCK : count;
    float sum = 0;
    UNROLL_SOME for (int64_t at = first + threadIdx.x * A::WIDTH; at < end;
                     at += THREADS * A::WIDTH) {
        auto values = A::load(input, 0, at);
        EACH_LANE(i, A)
            sum += values.at[i] * values.at[i];
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        partial_sums[blockIdx.x] = sum;
}

// A is the working copy's access.
template <class A> __global__ void update(Update op, int64_t count) {
    using Wide = typename A::Wide;
    int64_t at = global_thread() * A::WIDTH;
    if (at >= count)
        return;
    auto gradients = Wide::load(op.gradient, 0, at);
    Wide::store(op.gradient, 0, at, typename Wide::Values{});
    double squares = *(const double *)op.gradient_squares.address;
    if (!isfinite(squares))
        return;

    UpdateStep step = *(const UpdateStep *)op.step.address;
    float norm = sqrt(squares) * step.gradient_scale;
    float scale = step.gradient_scale * (op.clip > 0 ? fminf(1, op.clip / (norm + 1e-6f)) : 1);
    auto weights = Wide::load(op.weights, 0, at);
    auto firsts = Wide::load(op.first_moment, 0, at), seconds = Wide::load(op.second_moment, 0, at);
    EACH_LANE(i, A) {
        float gradient = gradients.at[i] * scale + op.l2_decay * weights.at[i];
        firsts.at[i] = op.beta1 * firsts.at[i] + (1 - op.beta1) * gradient;
        seconds.at[i] = op.beta2 * seconds.at[i] + (1 - op.beta2) * gradient * gradient;
        float direction = firsts.at[i] * step.first_correction /
                          (sqrtf(seconds.at[i] * step.second_correction) + op.epsilon);
        weights.at[i] -= step.learning_rate * (direction + op.decoupled_decay * weights.at[i]);
    }
    Wide::store(op.weights, 0, at, weights);
    Wide::store(op.first_moment, 0, at, firsts);
    Wide::store(op.second_moment, 0, at, seconds);
    if (op.working_copy.address)
        A::store(op.working_copy, 0, at, weights);
}

} // namespace

void cuda_accumulate(Backend *backend, const Accumulate *operation) {
    int64_t count = tensor_elements(operation->total);
    with_access(DTYPE_F32, count, [&](auto access) {
        using A = typename decltype(access)::Wide;
        launch(backend, accumulate<A>, divide_up(count, THREADS * A::WIDTH), THREADS, *operation,
               count);
    });
}

void cuda_sum_squares(Backend *backend, const SumSquares *operation) {
    int64_t count = tensor_elements(operation->input);
    Tensor sums = {0, DTYPE_F32, divide_up(count, SQUARES_PER_BLOCK), 1};
    sums.address = backend_scratch(backend, tensor_bytes(sums));
    launch(backend, count % 4 == 0 ? sum_squares<Access<float, 4>> : sum_squares<Access<float, 1>>,
           sums.rows, THREADS, operation->input, count, (float *)sums.address);
    cuda_add_up(backend, sums, operation->total);
}

void cuda_update(Backend *backend, const Update *operation) {
    int64_t count = tensor_elements(operation->weights);
    with_access(operation->working_copy.dtype, count, [&](auto access) {
        using A = decltype(access);
        launch(backend, update<A>, divide_up(count, THREADS * A::WIDTH), THREADS, *operation,
               count);
    });
}
