// Passes over the gradient: adding to it, its norm, and then clip + update + clear in one.
#include <math.h>

#include "backend/cpu/kernels/kernels.h"

enum {
    ELEMENTS_PER_TASK = 1 << 16,
    FLOAT_RUN = 1024, // squares summed in fp32 before the sum moves to a double
};

static void accumulate_piece(const void *context, int64_t task, int thread) {
    (void)thread;
    const Accumulate *operation = context;
    Range range = range_of(task, ELEMENTS_PER_TASK, tensor_elements(operation->total));
    add_floats(floats(operation->total) + range.first, floats(operation->addend) + range.first,
               range.count);
}

void KERNEL(accumulate)(Backend *backend, const Accumulate *operation) {
    run_tasks(backend, divide_up(tensor_elements(operation->total), ELEMENTS_PER_TASK),
              accumulate_piece, operation);
}

typedef struct {
    const SumSquares *operation;
    double *partial_sums;
    int64_t tasks;
} Squares;

static void square_piece(const void *context, int64_t task, int thread) {
    (void)thread;
    const Squares *squares = context;
    Tensor input = squares->operation->input;
    Range range = range_of(task, ELEMENTS_PER_TASK, tensor_elements(input));
    double total = 0;
    for (int64_t first = range.first; first < range.end; first += FLOAT_RUN) {
        Vector run = splat(0);
        for (int64_t i = first; i < min_i64(first + FLOAT_RUN, range.end); i += LANES) {
            Vector value = load_some(floats(input) + i, range.end - i);
            run += value * value;
        }
        total += sum_lanes(run);
    }
    squares->partial_sums[task] = total;
}

static void add_pieces(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const Squares *squares = context;
    for (int64_t i = 0; i < squares->tasks; i++)
        *(double *)squares->operation->total.address += squares->partial_sums[i];
}

void KERNEL(sum_squares)(Backend *backend, const SumSquares *operation) {
    int64_t tasks = divide_up(tensor_elements(operation->input), ELEMENTS_PER_TASK);
    Squares squares = {operation, (double *)scratch_claim(backend, 2 * tasks, 0).shared, tasks};
    run_tasks(backend, tasks, square_piece, &squares);
    run_tasks(backend, 1, add_pieces, &squares);
}

static void update_piece(const void *context, int64_t task, int thread) {
    (void)thread;
    const Adam adam = *(const Adam *)context;
    const AdamStep step = *(const AdamStep *)adam.step.address;
    Range range = range_of(task, ELEMENTS_PER_TASK, tensor_elements(adam.weights));
    float *weights = floats(adam.weights), *gradients = floats(adam.gradient);
    float *firsts = floats(adam.first_moment), *seconds = floats(adam.second_moment);

    double norm = sqrt(*(const double *)adam.gradient_squares.address) * step.gradient_scale;
    if (!isfinite(norm)) {
        clear_floats(gradients + range.first, range.count);
        return;
    }
    float scale = step.gradient_scale * (adam.clip > 0 ? fmin(1, adam.clip / (norm + 1e-6)) : 1);
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        Vector weight = load_some(weights + i, left);
        Vector gradient = load_some(gradients + i, left) * scale + adam.l2_decay * weight;
        Vector first = load_some(firsts + i, left), second = load_some(seconds + i, left);
        first = adam.beta1 * first + (1 - adam.beta1) * gradient;
        second = adam.beta2 * second + (1 - adam.beta2) * gradient * gradient;
        Vector direction = first * step.first_correction /
                           (square_root(second * step.second_correction) + adam.epsilon);
        weight -= step.learning_rate * (direction + adam.decoupled_decay * weight);
        store_some(weights + i, weight, left);
        store_some(firsts + i, first, left);
        store_some(seconds + i, second, left);
        store_some(gradients + i, splat(0), left);
    }
}

// Weights are fp32 here, so there is never a working copy to refresh.
void KERNEL(adam)(Backend *backend, const Adam *operation) {
    run_tasks(backend, divide_up(tensor_elements(operation->weights), ELEMENTS_PER_TASK),
              update_piece, operation);
}
