// Between heads that share keys, and heads that each have a copy of their key and value.
#include "backend/cuda/kernels/common.cuh"
#include "backend/heads.h"

namespace {

// The copies of one column of the shared form, among the columns of the plain one.
struct Copies {
    int64_t first, step;
    int count;

    DEVICE Copies(const Heads &shared, int64_t column) : step(3 * shared.head_size) {
        int sharers = heads_per_key(&shared), size = shared.head_size, vector = column / size;
        int first_head = vector / (sharers + 2) * sharers, place = vector % (sharers + 2);
        bool is_query = place < sharers;
        first = (3 * first_head + (is_query ? 3 * place : 1 + place - sharers)) * int64_t(size) +
                column % size;
        count = is_query ? 1 : sharers;
    }
};

template <class A> __global__ void spread_keys(Heads shared, Tensor plain) {
    int64_t column = band_column<A>();
    if (column >= shared.packed.value.columns)
        return;
    Copies copies(shared, column);
    Band band = this_band(plain);
    for (int64_t token = band.first; token < band.end; token++) {
        auto values = A::load(shared.packed.value, token, column);
        for (int copy = 0; copy < copies.count; copy++)
            A::store(plain, token, copies.first + copy * copies.step, values);
    }
}

template <class A> __global__ void collect_key_gradients(Heads shared, Tensor plain) {
    int64_t column = band_column<A>();
    if (column >= shared.packed.gradient.columns)
        return;
    Copies copies(shared, column);
    Band band = this_band(plain);
    for (int64_t token = band.first; token < band.end; token++) {
        typename A::Values sum = {};
        UNROLL_SOME for (int copy = 0; copy < copies.count; copy++) {
            auto gradient = A::load(plain, token, copies.first + copy * copies.step);
            EACH_LANE(i, A)
                sum.at[i] += gradient.at[i];
        }
        A::store(shared.packed.gradient, token, column, sum);
    }
}

} // namespace

void cuda_spread_keys(Backend *backend, const Heads *shared, Tensor plain) {
    with_access(plain.dtype, shared->head_size, [&](auto access) {
        using A = decltype(access);
        launch(backend, spread_keys<A>, band_grid<A>(shared->packed.value), BAND_THREADS, *shared,
               plain);
    });
}

void cuda_collect_key_gradients(Backend *backend, const Heads *shared, Tensor plain) {
    with_access(plain.dtype, shared->head_size, [&](auto access) {
        using A = decltype(access);
        launch(backend, collect_key_gradients<A>, band_grid<A>(shared->packed.gradient),
               BAND_THREADS, *shared, plain);
    });
}
