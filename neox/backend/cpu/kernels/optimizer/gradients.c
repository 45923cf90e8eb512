// Passes over a flat tensor, mostly a gradient: casting it, adding to it, and its sums.
#include "backend/cpu/kernels/stream.h"

enum {
    FLOAT_RUN = 1024,              // squares summed in fp32 before the sum moves to a double
    SQUARES_PIECE = 4 * FLOAT_RUN, // for each partial sum
};

static void cast_piece(const void *context, Range range, int thread) {
    (void)thread;
    const Cast *operation = context;
    Tensor input = tensor_view(operation->input, range.first, 1, range.count);
    Tensor output = tensor_view(operation->output, range.first, 1, range.count);
    if (input.dtype == DTYPE_F32)
        dtype_narrow(output.dtype, floats(input), (void *)output.address, range.count);
    else
        dtype_widen(input.dtype, (const void *)input.address, floats(output), range.count);
}

void KERNEL(cast)(Backend *backend, const Cast *operation) {
    run_ranges(backend, elements_of(operation->input, 2), cast_piece, operation);
}

static void sum_in_order(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const Sum *operation = context;
    for (int64_t i = 0; i < tensor_elements(operation->input); i++)
        *(double *)operation->total.address += floats(operation->input)[i];
}

void KERNEL(sum)(Backend *backend, const Sum *operation) {
    run_tasks(backend, 1, sum_in_order, operation);
}

static void accumulate_piece(const void *context, Range range, int thread) {
    (void)thread;
    const Accumulate *operation = context;
    float *total = floats(operation->total);
    const float *addend = floats(operation->addend);
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        store_some(total + i, load_streaming(total + i, left) + load_streaming(addend + i, left),
                   left);
    }
}

void KERNEL(accumulate)(Backend *backend, const Accumulate *operation) {
    run_ranges(backend, elements_of(operation->total, 3), accumulate_piece, operation);
}

typedef struct {
    const SumSquares *operation;
    double *partial_sums;
    int64_t pieces;
} Squares;

static double square_piece(const float *input, Range range) {
    double total = 0;
    for (int64_t i = range.first; i < range.end; i += FLOAT_RUN)
        total += dot_streaming(input + i, input + i, min_i64(FLOAT_RUN, range.end - i));
    return total;
}

static void square_pieces(const void *context, Range pieces, int thread) {
    (void)thread;
    const Squares *squares = context;
    Tensor input = squares->operation->input;
    for (int64_t piece = pieces.first; piece < pieces.end; piece++)
        squares->partial_sums[piece] =
            square_piece(floats(input), range_of(piece, SQUARES_PIECE, tensor_elements(input)));
}

static void add_pieces(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const Squares *squares = context;
    double total = 0;
    for (int64_t i = 0; i < squares->pieces; i++)
        total += squares->partial_sums[i];
    *(double *)squares->operation->total.address += total;
}

void KERNEL(sum_squares)(Backend *backend, const SumSquares *operation) {
    int64_t pieces = divide_up(tensor_elements(operation->input), SQUARES_PIECE);
    Squares squares = {operation, (double *)scratch_claim(backend, 2 * pieces, 0).shared, pieces};
    run_ranges(backend, (Items){pieces, 1, SQUARES_PIECE}, square_pieces, &squares);
    run_tasks(backend, 1, add_pieces, &squares);
}
