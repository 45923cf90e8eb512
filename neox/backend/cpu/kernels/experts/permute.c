// From tokens to the experts' rows, and back. A task has some tokens, and all of their rows.
#include <math.h>

#include "backend/cpu/kernels/stream.h"

// A counting sort. Each offset serves as its expert's cursor, one place to the right of its own.
static void sort_task(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const ExpertSort *operation = context;
    const int32_t *choices = (const int32_t *)operation->choices.address;
    int32_t *places = (int32_t *)operation->places.address;
    int32_t *offsets = (int32_t *)operation->offsets.address, *cursors = offsets + 1;
    int64_t count = tensor_elements(operation->choices);
    memset(offsets, 0, tensor_bytes(operation->offsets));
    for (int64_t i = 0; i < count; i++)
        cursors[choices[i]]++;
    for (int32_t expert = 0, begin = 0; expert + 1 < operation->offsets.columns; expert++) {
        int32_t rows = cursors[expert];
        cursors[expert] = begin;
        begin += rows;
    }
    for (int64_t i = 0; i < count; i++)
        places[i] = cursors[choices[i]]++;
}

void KERNEL(expert_sort)(Backend *backend, const ExpertSort *operation) {
    run_tasks(backend, 1, sort_task, operation);
}

static float *placed_row(Tensor rows, Tensor places, int64_t token, int64_t j) {
    return row_of(rows, ((const int32_t *)places.address)[token * places.columns + j]);
}

// An expert's rows are in the order of their tokens, so prefetching along them pays here too.
ALWAYS_INLINE void scale_row(float *to, const float *from, float scale, int64_t width, bool adds) {
    for (int64_t i = 0; i < width; i += LANES) {
        Vector scaled = load_streaming(from + i, width - i) * scale;
        store_streaming(to + i, adds ? scaled + load_some(to + i, width - i) : scaled, width - i);
    }
}

static void permute_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Permute *operation = context;
    Tensor tokens = operation->tokens.value;
    for (int64_t token = rows.first; token < rows.end; token++)
        for (int64_t j = 0; j < operation->places.columns; j++)
            scale_row(placed_row(operation->rows.value, operation->places, token, j),
                      row_of(tokens, token), 1, tokens.columns, false);
}

void KERNEL(permute_forward)(Backend *backend, const Permute *operation) {
    run_ranges(backend, rows_of(operation->tokens.value), permute_rows, operation);
}

static void permute_rows_backward(const void *context, Range rows, int thread) {
    (void)thread;
    const Permute *operation = context;
    Tensor tokens = operation->tokens.gradient;
    for (int64_t token = rows.first; token < rows.end; token++)
        for (int64_t j = 0; j < operation->places.columns; j++)
            scale_row(row_of(tokens, token),
                      placed_row(operation->rows.gradient, operation->places, token, j), 1,
                      tokens.columns, true);
}

void KERNEL(permute_backward)(Backend *backend, const Permute *operation) {
    run_ranges(backend, rows_of(operation->tokens.gradient), permute_rows_backward, operation);
}

static float shared_weight(const Combine *operation, int64_t token) {
    Tensor gate = operation->gate.value;
    return tensor_present(gate) ? 1 / (1 + expf(-floats(gate)[token])) : 1;
}

static void combine_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Combine *operation = context;
    int64_t width = operation->output.value.columns;
    for (int64_t token = rows.first; token < rows.end; token++) {
        float *output = row_of(operation->output.value, token);
        for (int64_t j = 0; j < operation->places.columns; j++)
            scale_row(output, placed_row(operation->rows.value, operation->places, token, j),
                      row_of(operation->weights.value, token)[j], width, j > 0);
        if (tensor_present(operation->shared.value))
            scale_row(output, row_of(operation->shared.value, token),
                      shared_weight(operation, token), width, true);
    }
}

void KERNEL(combine_forward)(Backend *backend, const Combine *operation) {
    run_ranges(backend, rows_of(operation->output.value), combine_rows, operation);
}

static void combine_rows_backward(const void *context, Range rows, int thread) {
    (void)thread;
    const Combine *operation = context;
    int64_t width = operation->output.gradient.columns;
    for (int64_t token = rows.first; token < rows.end; token++) {
        const float *gradient = row_of(operation->output.gradient, token);
        for (int64_t j = 0; j < operation->places.columns; j++) {
            row_of(operation->weights.gradient, token)[j] = dot_streaming(
                gradient, placed_row(operation->rows.value, operation->places, token, j), width);
            scale_row(placed_row(operation->rows.gradient, operation->places, token, j), gradient,
                      row_of(operation->weights.value, token)[j], width, false);
        }
        if (!tensor_present(operation->shared.value))
            continue;
        float weight = shared_weight(operation, token);
        if (tensor_present(operation->gate.value))
            floats(operation->gate.gradient)[token] =
                weight * (1 - weight) *
                dot(gradient, row_of(operation->shared.value, token), width);
        scale_row(row_of(operation->shared.gradient, token), gradient, weight, width, false);
    }
}

void KERNEL(combine_backward)(Backend *backend, const Combine *operation) {
    run_ranges(backend, rows_of(operation->output.gradient), combine_rows_backward, operation);
}
