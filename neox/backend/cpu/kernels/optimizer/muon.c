// Newton-Schulz iterations. A wide matrix is transposed first, so that the Gram matrix is the
// smaller one and right operands are row-major. A symmetric result is computed as one triangle.
#include <math.h>

#include "backend/cpu/kernels/matmul/large_matmul.h"

enum {
    CACHED_ELEMENTS = 1 << 15, // a matrix up to this size is not worth packing
    PACKING_ROWS = 8,          // packing a block's right operand takes as long as so many rows
};

typedef struct {
    const Orthogonalize *operation;
    Matrix matrix;         // the operand, or its transpose
    int64_t rows, columns; // no more columns than rows
    int64_t side;          // of a block
    int64_t slices;        // of a block's rows; each is one task's
    Matrix x, next, gram, polynomial;
    Scratch scratch;
} Iteration;

typedef struct {
    Range rows, columns;
} Block;

static Block slice_of(const Iteration *iteration, Range rows, Range columns, int64_t task) {
    return (Block){share_within(rows, 1, task % iteration->slices, iteration->slices), columns};
}

// Blocks are counted along the rows.
static Block block_of(const Iteration *iteration, int64_t task) {
    int64_t side = iteration->side, across = divide_up(iteration->columns, side);
    int64_t block = task / iteration->slices;
    return slice_of(iteration, range_of(block / across, side, iteration->rows),
                    range_of(block % across, side, iteration->columns), task);
}

// The same for those of a square that are not above its diagonal.
static Block lower_block_of(const Iteration *iteration, int64_t task) {
    int64_t row = 0, block = task / iteration->slices;
    while (block > row)
        block -= ++row;
    return slice_of(iteration, range_of(row, iteration->side, iteration->columns),
                    range_of(block, iteration->side, iteration->columns), task);
}

static Matrix within(Matrix matrix, Block block) {
    return corner(matrix, block.rows.first, block.columns.first);
}

static void multiply_into(const Iteration *iteration, int thread, Matrix result, Block block,
                          Matrix left, Matrix right, int64_t depth) {
    Matmul matmul = {within(result, block),
                     corner(left, block.rows.first, 0),
                     corner(right, 0, block.columns.first),
                     block.rows.count,
                     block.columns.count,
                     depth};
    if (block.rows.count == 0)
        return;
    if (iteration->rows * iteration->columns <= CACHED_ELEMENTS)
        multiply(&matmul);
    else
        multiply_large(&(LargeMatmul){matmul}, thread_workspace(iteration->scratch, thread));
}

// `to` is row-major, or the transpose of such a matrix.
static void copy_block(Matrix to, Matrix from, Block block, float scale) {
    int64_t rows = block.rows.count, columns = block.columns.count;
    to = within(to, block), from = within(from, block);
    if (to.column_stride == 1)
        copy_matrix(to, from, rows, columns, columns, scale);
    else
        copy_matrix(transposed(to), transposed(from), columns, rows, rows, scale);
}

static void mirror(Matrix square, Block block) {
    if (block.rows.first >= block.columns.end)
        copy_block(transposed(square), square, block, 1);
}

static void normalize(const void *context, int64_t task, int thread) {
    (void)thread;
    const Iteration *iteration = context;
    double norm = sqrt(*(const double *)iteration->operation->squares.address);
    copy_block(iteration->x, iteration->matrix, block_of(iteration, task),
               (float)(1 / fmax(norm, NEWTON_SCHULZ_LEAST_NORM)));
}

static void make_gram(const void *context, int64_t task, int thread) {
    const Iteration *iteration = context;
    Block block = lower_block_of(iteration, task);
    multiply_into(iteration, thread, iteration->gram, block, transposed(iteration->x), iteration->x,
                  iteration->rows);
    mirror(iteration->gram, block);
}

static void make_polynomial(const void *context, int64_t task, int thread) {
    const Iteration *iteration = context;
    Block block = lower_block_of(iteration, task);
    multiply_into(iteration, thread, iteration->polynomial, block, iteration->gram, iteration->gram,
                  iteration->columns);
    for (int64_t row = block.rows.first; row < block.rows.end; row++) {
        float *terms = corner(iteration->polynomial, row, 0).data;
        const float *gram = corner(iteration->gram, row, 0).data;
        for (int64_t i = block.columns.first; i < block.columns.end; i += LANES) {
            int64_t left = block.columns.end - i;
            store_some(terms + i,
                       NEWTON_SCHULZ_B * load_some(gram + i, left) +
                           NEWTON_SCHULZ_C * load_some(terms + i, left),
                       left);
        }
        if (row < block.columns.end)
            terms[row] += NEWTON_SCHULZ_A;
    }
    mirror(iteration->polynomial, block);
}

static void advance(const void *context, int64_t task, int thread) {
    const Iteration *iteration = context;
    multiply_into(iteration, thread, iteration->next, block_of(iteration, task), iteration->x,
                  iteration->polynomial, iteration->columns);
}

static void finish(const void *context, int64_t task, int thread) {
    (void)thread;
    const Iteration *iteration = context;
    copy_block(iteration->matrix, iteration->x, block_of(iteration, task), 1);
}

static Iteration iteration_create(Backend *backend, const Orthogonalize *operation) {
    Tensor matrix = operation->matrix;
    int64_t rows = max_i64(matrix.rows, matrix.columns);
    int64_t columns = min_i64(matrix.rows, matrix.columns), stride = round_up(columns, LINE);
    Scratch scratch = scratch_claim(backend, 2 * (rows + columns) * stride, LARGE_WORKSPACE_FLOATS);
    Matrix all = row_major(scratch.shared, stride);
    return (Iteration){.operation = operation,
                       .matrix =
                           rows == matrix.rows ? matrix_of(matrix) : transposed(matrix_of(matrix)),
                       .rows = rows,
                       .columns = columns,
                       // Large blocks repack least, and small ones leave most of a triangle out.
                       .side = min_i64(round_up(divide_up(columns, 6), 64), LARGE_COLUMNS),
                       .x = all,
                       .next = corner(all, rows, 0),
                       .gram = corner(all, 2 * rows, 0),
                       .polynomial = corner(all, 2 * rows + columns, 0),
                       .scratch = scratch};
}

// Cuts the blocks into as many slices as will end soonest on the threads. That changes no sum.
static void run_blocks(Backend *backend, int64_t blocks, TaskFunction *function,
                       Iteration *iteration) {
    int64_t threads = ((CpuBackend *)backend)->threads, soonest = INT64_MAX;
    for (int64_t slices = 1; slices <= iteration->side / PACKING_ROWS; slices++) {
        int64_t time =
            divide_up(blocks * slices, threads) * (iteration->side / slices + PACKING_ROWS);
        if (time < soonest)
            soonest = time, iteration->slices = slices;
    }
    run_tasks(backend, blocks * iteration->slices, function, iteration);
}

void KERNEL(orthogonalize)(Backend *backend, const Orthogonalize *operation) {
    Iteration iteration = iteration_create(backend, operation);
    int64_t across = divide_up(iteration.columns, iteration.side);
    int64_t blocks = divide_up(iteration.rows, iteration.side) * across;
    int64_t lower_blocks = across * (across + 1) / 2;
    run_blocks(backend, blocks, normalize, &iteration);
    for (int64_t step = 0; step < operation->steps; step++) {
        run_blocks(backend, lower_blocks, make_gram, &iteration);
        run_blocks(backend, lower_blocks, make_polynomial, &iteration);
        run_blocks(backend, blocks, advance, &iteration);
        Matrix spare = iteration.x;
        iteration.x = iteration.next;
        iteration.next = spare;
    }
    run_blocks(backend, blocks, finish, &iteration);
}
