// Linear layers. An operation's matmuls, for all its groups and gradients, make one list of tasks.
#include "backend/cpu/kernels/matmul/matmul_parts.h"
#include "backend/cpu/kernels/matmul/skinny.h"
#include "backend/grouped.h"

enum {
    UNPACKED_FLOATS = LARGE_DEPTH * (LARGE_COLUMNS + 2 * NF4_BLOCK),
    BIAS_COLUMNS = 4 * LANES, // for each task
    BIAS_ROWS = 64,           // are summed before they join the total, which loses fewer digits
};

typedef struct {
    LargeMatmul whole;
    Tensor packed_weight; // the right operand, if that is a weight narrower than fp32
    bool is_forward;      // and so transposes the weight
    MatmulParts parts;
    int64_t first_rectangle; // among those of the whole list
} Item;

typedef struct {
    Backend *backend;
    Scratch scratch;
    Item *items;
    int64_t count, rectangles, rounds;
    const Linear *biased; // whose bias's gradient the last tasks make, or NULL
} List;

// Even a dry run claims the scratch space, but it cannot write a list there.
static List list_open(Backend *backend, const Linear *operation, int64_t most_items) {
    bool is_packed = operation->weight.value.dtype != DTYPE_F32;
    Scratch scratch = scratch_claim(backend, most_items * divide_up(sizeof(Item), sizeof(float)),
                                    LARGE_WORKSPACE_FLOATS + (is_packed ? UNPACKED_FLOATS : 0));
    return (List){backend, scratch, (Item *)scratch.shared};
}

// The matmul is `share` of the list's work.
static void list_add(List *list, Item item, double share) {
    if (list->backend->dry_run)
        return;
    int64_t threads = ((const CpuBackend *)list->backend)->threads;
    item.whole.bf16 = bf16_matmuls_of(list->backend);
    item.parts = parts_cut(&item.whole, (int64_t)((double)threads * share), threads == 1);
    item.first_rectangle = list->rectangles;
    list->items[list->count++] = item;
    list->rectangles += item.parts.down * item.parts.across;
    list->rounds = max_i64(list->rounds, item.parts.rounds);
}

static Tensor packed_weight_of(const Linear *operation) {
    return operation->weight.value.dtype == DTYPE_F32 ? (Tensor){0} : operation->weight.value;
}

static void add_forward(List *list, const Linear *operation, double share) {
    Tensor input = operation->input.value, output = operation->output.value;
    Matmul matmul = {.result = matrix_of(output),
                     .left = matrix_of(input),
                     .right = transposed(matrix_of(operation->weight.value)),
                     .rows = output.rows,
                     .columns = output.columns,
                     .depth = input.columns,
                     .accumulate = operation->accumulates,
                     .bias = floats(operation->bias.value)};
    list_add(list, (Item){{matmul}, packed_weight_of(operation), true}, share);
}

static void add_backward(List *list, const Linear *operation, double share) {
    Variable input = operation->input, weight = operation->weight;
    Tensor gradient = operation->output.gradient;
    Matmul for_weight = {.result = matrix_of(weight.gradient),
                         .left = transposed(matrix_of(gradient)),
                         .right = matrix_of(input.value),
                         .rows = weight.value.rows,
                         .columns = weight.value.columns,
                         .depth = gradient.rows,
                         .accumulate = true};
    Matmul for_input = {.result = matrix_of(input.gradient),
                        .left = matrix_of(gradient),
                        .right = matrix_of(weight.value),
                        .rows = gradient.rows,
                        .columns = weight.value.columns,
                        .depth = weight.value.rows,
                        .accumulate = operation->accumulates};
    if (tensor_present(weight.gradient) && tensor_present(input.gradient))
        share /= 2;
    if (tensor_present(weight.gradient))
        list_add(list, (Item){{for_weight}}, share);
    if (tensor_present(input.gradient))
        list_add(list, (Item){{for_input}, packed_weight_of(operation)}, share);
}

// Some rows and columns of a packed weight, in fp32. NF4's columns come in whole blocks.
static Matrix unpack(Tensor weight, Range rows, Range columns, float *block) {
    int64_t first = columns.first / NF4_BLOCK * NF4_BLOCK;
    int64_t width = min_i64(round_up(columns.end, NF4_BLOCK), weight.columns) - first;
    for (int64_t row = 0; row < rows.count; row++) {
        Tensor run = tensor_view(weight, (rows.first + row) * weight.columns + first, 1, width);
        dtype_widen(weight.dtype, (const void *)run.address, block + row * width, width);
    }
    return row_major(block + columns.first - first, width);
}

static void multiply_part(const Item *item, Range rows, Range columns, Range steps,
                          float *workspace) {
    LargeMatmul part = item->whole;
    Matmul *matmul = &part.matmul;
    float *unpacked = workspace + LARGE_WORKSPACE_FLOATS;
    matmul->result = corner(matmul->result, rows.first, columns.first);
    matmul->left = corner(matmul->left, rows.first, steps.first);
    matmul->right =
        !tensor_present(item->packed_weight) ? corner(matmul->right, steps.first, columns.first)
        : item->is_forward ? transposed(unpack(item->packed_weight, columns, steps, unpacked))
                           : unpack(item->packed_weight, steps, columns, unpacked);
    matmul->rows = rows.count;
    matmul->columns = columns.count;
    matmul->depth = steps.count;
    matmul->accumulate |= steps.first > 0;
    matmul->bias = matmul->bias ? matmul->bias + columns.first : NULL;
    multiply_large(&part, workspace);
}

static void multiply_rectangle(const Item *item, Range rows, Range columns, float *workspace) {
    int64_t depth = item->whole.matmul.depth;
    if (!tensor_present(item->packed_weight)) {
        multiply_part(item, rows, columns, range_between(0, depth), workspace);
        return;
    }
    for (int64_t first = columns.first; first < columns.end; first += LARGE_COLUMNS) {
        for (int64_t i = 0; i * LARGE_DEPTH < depth; i++)
            multiply_part(item, rows, range_from(first, LARGE_COLUMNS, columns.end),
                          range_of(i, LARGE_DEPTH, depth), workspace);
    }
}

static void add_bias_gradient(const Linear *operation, int64_t task) {
    Tensor gradient = operation->output.gradient;
    Range columns = range_of(task, BIAS_COLUMNS, gradient.columns);
    for (int64_t first = 0; first < gradient.rows; first += BIAS_ROWS) {
        Vector sums[BIAS_COLUMNS / LANES] = {{0}};
        for (int64_t row = first; row < min_i64(first + BIAS_ROWS, gradient.rows); row++) {
            UNROLLED for (int i = 0; i < BIAS_COLUMNS; i += LANES) {
                if (i < columns.count)
                    sums[i / LANES] +=
                        load_some(row_of(gradient, row) + columns.first + i, columns.count - i);
            }
        }
        add_floats(floats(operation->bias.gradient) + columns.first, (const float *)sums,
                   columns.count);
    }
}

// Round by round, so that the longest tasks come first and threads finish together.
static void list_task(const void *context, int64_t task, int thread) {
    const List *list = context;
    if (task >= list->rounds * list->rectangles) {
        add_bias_gradient(list->biased, task - list->rounds * list->rectangles);
        return;
    }
    int64_t rectangle = task % list->rectangles;
    const Item *item = &list->items[list->count - 1];
    while (item->first_rectangle > rectangle)
        item--;
    Range rows, columns;
    if (parts_get(&item->whole, item->parts, rectangle - item->first_rectangle,
                  task / list->rectangles, &rows, &columns))
        multiply_rectangle(item, rows, columns, thread_workspace(list->scratch, thread));
}

static void list_run(const List *list) {
    int64_t bias_tasks =
        list->biased ? divide_up(list->biased->weight.value.rows, BIAS_COLUMNS) : 0;
    run_tasks(list->backend, list->rounds * list->rectangles + bias_tasks, list_task, list);
}

static bool is_skinny(const Backend *backend, const Linear *operation, int64_t rows) {
    return rows <= SKINNY_MAX_TOKENS && operation->weight.value.dtype == DTYPE_F32 &&
           !operation->accumulates && !backend->rounds_matmuls;
}

void KERNEL(linear_forward)(Backend *backend, const Linear *operation) {
    List list = list_open(backend, operation, 1);
    if (is_skinny(backend, operation, operation->input.value.rows)) {
        skinny_linear(backend, operation);
        return;
    }
    add_forward(&list, operation, 1);
    list_run(&list);
}

void KERNEL(linear_backward)(Backend *backend, const Linear *operation) {
    List list = list_open(backend, operation, 2);
    list.biased = tensor_present(operation->bias.gradient) ? operation : NULL;
    add_backward(&list, operation, 1);
    list_run(&list);
}

static int64_t rows_of_group(const GroupedLinear *operation, int64_t group) {
    const int32_t *offsets = (const int32_t *)operation->offsets.address;
    return offsets[group + 1] - offsets[group];
}

static void run_groups(Backend *backend, const GroupedLinear *operation, bool is_forward) {
    int64_t groups = grouped_count(operation), most_rows = 0;
    List list = list_open(backend, &operation->linear, 2 * groups);
    if (backend->dry_run)
        return;
    for (int64_t group = 0; group < groups; group++)
        most_rows = max_i64(most_rows, rows_of_group(operation, group));
    for (int64_t group = 0; group < groups; group++) {
        int64_t rows = rows_of_group(operation, group);
        if (rows == 0)
            continue;
        Linear part = grouped_part(operation, group,
                                   ((const int32_t *)operation->offsets.address)[group], rows);
        double share = (double)rows / (double)operation->linear.input.value.rows;
        if (!is_forward)
            add_backward(&list, &part, share);
        else if (is_skinny(backend, &part, most_rows))
            skinny_linear(backend, &part);
        else
            add_forward(&list, &part, share);
    }
    list_run(&list);
}

void KERNEL(grouped_linear_forward)(Backend *backend, const GroupedLinear *operation) {
    run_groups(backend, operation, true);
}

void KERNEL(grouped_linear_backward)(Backend *backend, const GroupedLinear *operation) {
    run_groups(backend, operation, false);
}
