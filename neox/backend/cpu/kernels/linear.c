// Linear layers. Each product is cut into blocks of its result, and a block is one call of oneDNN
// on one thread: the library's own threading would make sums depend on the number of threads.
#include "backend/cpu/kernels/column_sums.h"
#include "backend/cpu/kernels/product.h"

#ifdef NEOX_ONEDNN
#include <dnnl.h>

enum {
    ROOM_FLOATS = 0
};

static bool multiply_block(const Product *block, float *room) {
    (void)room;
    Matrix left = block->left, right = block->right;
    bool left_plain = left.column_stride == 1 && left.row_stride >= block->depth;
    bool right_plain = right.column_stride == 1 && right.row_stride >= block->columns;
    return dnnl_sgemm(left_plain ? 'N' : 'T', right_plain ? 'N' : 'T', block->rows, block->columns,
                      block->depth, 1, left.data, left_plain ? left.row_stride : left.column_stride,
                      right.data, right_plain ? right.row_stride : right.column_stride,
                      block->accumulate, block->result.data,
                      block->result.row_stride) == dnnl_success;
}
#else
// oneDNN has tuned fp32 products for x86 alone, and is large. Without it, ours serve.
enum {
    DEPTH_STEP = 256,
    ROOM_FLOATS = DEPTH_STEP * PANEL,
};

static bool multiply_block(const Product *block, float *room) {
    for (int64_t step = 0; step < block->depth; step += DEPTH_STEP) {
        int64_t depth = min_i64(DEPTH_STEP, block->depth - step);
        for (int64_t column = 0; column < block->columns; column += PANEL) {
            int64_t columns = min_i64(PANEL, block->columns - column);
            Matrix panel = row_major(room, PANEL);
            copy_matrix(panel, corner(block->right, step, column), depth, columns, PANEL, 1);
            multiply(&(Product){corner(block->result, 0, column), corner(block->left, 0, step),
                                panel, block->rows, columns, depth, block->accumulate || step > 0});
        }
    }
    return true;
}
#endif

typedef struct {
    Product whole;
    int64_t block_rows, block_columns, blocks;
} BlockedProduct;

// Large blocks repack less, and many blocks occupy more threads.
static BlockedProduct cut_into_blocks(Product whole) {
    const int64_t largest = 512, smallest = 128, enough = 16;
    BlockedProduct cut = {whole, largest, largest, 0};
    for (;;) {
        cut.blocks =
            divide_up(whole.rows, cut.block_rows) * divide_up(whole.columns, cut.block_columns);
        if (cut.blocks >= enough || cut.block_columns == smallest)
            return cut;
        if (cut.block_rows == cut.block_columns)
            cut.block_rows /= 2;
        else
            cut.block_columns /= 2;
    }
}

typedef struct {
    CpuBackend *cpu;
    const Linear *operation;
    BlockedProduct first, second;
    Scratch scratch;
} Work;

static void run_block(const Work *work, const BlockedProduct *cut, int64_t index, int thread,
                      const float *bias) {
    const Product *whole = &cut->whole;
    int64_t across = divide_up(whole->columns, cut->block_columns);
    Range rows = range_of(index / across, cut->block_rows, whole->rows);
    Range columns = range_of(index % across, cut->block_columns, whole->columns);
    Product block = {corner(whole->result, rows.first, columns.first),
                     corner(whole->left, rows.first, 0),
                     corner(whole->right, 0, columns.first),
                     rows.count,
                     columns.count,
                     whole->depth,
                     whole->accumulate || bias};
    if (bias)
        copy_matrix(block.result, row_major(bias + columns.first, 0), rows.count, columns.count,
                    columns.count, 1);
    if (!multiply_block(&block, scratch_room(work->scratch, thread)))
        work->cpu->product_failed = true;
}

static void forward_task(const void *context, int64_t task, int thread) {
    const Work *work = context;
    run_block(work, &work->first, task, thread, floats(work->operation->bias.value));
}

void KERNEL(linear_forward)(Backend *backend, const Linear *operation) {
    Tensor input = operation->input.value, output = operation->output.value;
    Product product = {matrix_of(output),
                       matrix_of(input),
                       transposed(matrix_of(operation->weight.value)),
                       output.rows,
                       output.columns,
                       input.columns,
                       false};
    Work work = {(CpuBackend *)backend, operation, cut_into_blocks(product),
                 .scratch = scratch_claim(backend, 0, ROOM_FLOATS)};
    run_tasks(backend, work.first.blocks, forward_task, &work);
}

static void sum_rows(Tensor gradient, int64_t task, float *sums) {
    float *sum = sums + task * gradient.columns;
    clear_floats(sum, gradient.columns);
    Range rows = task_rows(gradient, task);
    for (int64_t row = rows.first; row < rows.end; row++)
        add_floats(sum, row_of(gradient, row), gradient.columns);
}

// The three gradients share one list of tasks, longest first, so that threads finish together.
static void backward_task(const void *context, int64_t task, int thread) {
    const Work *work = context;
    int64_t blocks = work->first.blocks + work->second.blocks;
    if (task < work->first.blocks)
        run_block(work, &work->first, task, thread, NULL);
    else if (task < blocks)
        run_block(work, &work->second, task - work->first.blocks, thread, NULL);
    else
        sum_rows(work->operation->output.gradient, task - blocks, work->scratch.shared);
}

void KERNEL(linear_backward)(Backend *backend, const Linear *operation) {
    Variable input = operation->input, weight = operation->weight;
    Tensor gradient = operation->output.gradient;
    int64_t tokens = gradient.rows, out = weight.value.rows, in = weight.value.columns;
    Product for_weight = {matrix_of(weight.gradient),
                          transposed(matrix_of(gradient)),
                          matrix_of(input.value),
                          out,
                          in,
                          tokens,
                          true};
    Product for_input = {matrix_of(input.gradient),
                         matrix_of(gradient),
                         matrix_of(weight.value),
                         tokens,
                         in,
                         out,
                         false};
    int64_t bias_tasks = tensor_present(operation->bias.gradient) ? row_tasks(gradient) : 0;
    Work work = {(CpuBackend *)backend, operation, cut_into_blocks(for_weight),
                 cut_into_blocks(for_input), scratch_claim(backend, bias_tasks * out, ROOM_FLOATS)};
    run_tasks(backend, work.first.blocks + work.second.blocks + bias_tasks, backward_task, &work);
    add_column_sums(backend, operation->bias.gradient, work.scratch.shared, bias_tasks);
}
