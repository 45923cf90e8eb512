// How the backward pass is shared out. A query's gradient is a sum over keys, and a key's a sum
// over queries, so any cut of a head leaves partial sums.
//
// The shapes alone cut each head's triangle of scores into square cells, and fix the order in which
// their partial sums are added. The number of threads decides only who adds them. While there is a
// key head for every thread, a task takes a whole one, and adds each cell as soon as it is made.
// The key heads that are left over are *split*: each of their cells is a task, and keeps its sums
// in scratch space for a second round of tasks to add.
#include <math.h>

#include "backend/cpu/kernels/attention/cell.h"
#include "backend/cpu/kernels/column_sums.h"
#include "backend/heads.h"

enum {
    MIN_SPAN = 128,        // narrower cells would spend too long on copies and partial sums
    CELLS_WANTED = 128,    // in an operation, where those on the diagonal count as halves
    PREFETCHED_SPAN = 384, // a wider cell would evict what was fetched for it
    SUM_ROWS = 32,         // positions of a split key head, whose gradients one task adds up
};

typedef struct {
    const Attention *operation;
    int64_t span, spans; // the side of a cell, and how many of those cover the length
    int64_t cells;       // in a head
    int64_t sharers;     // heads to a key head
    int64_t whole_heads, split_heads;
    int64_t sums_floats;    // a cell's partial sums
    float *table_gradients; // [samples * cells, buckets * heads]
    Scratch scratch; // shared: the sums of each split cell. A workspace begins with a cell's.
} Work;

// A cell by its spans: `row` for the queries, and `column`, which is no greater, for the keys.
typedef struct {
    int64_t head, row, column; // heads are counted across the samples
} Place;

// Cells below the diagonal come first, as they take twice as long as those on it.
static int64_t cell_number(const Work *work, Place place) {
    return place.row == place.column ? work->cells - work->spans + place.row
                                     : place.row * (place.row - 1) / 2 + place.column;
}

static Place place_of(const Work *work, int64_t head, int64_t number) {
    int64_t on_diagonal = number - (work->cells - work->spans), row = 1;
    if (on_diagonal >= 0)
        return (Place){head, on_diagonal, on_diagonal};
    for (; number >= row; row++)
        number -= row;
    return (Place){head, row, number};
}

static Cell cell_at(const Work *work, Place place, float *sums) {
    const Heads *qkv = &work->operation->qkv;
    int64_t stride = copy_stride(qkv->head_size);
    int64_t table_row = place.head / qkv->heads * work->cells + cell_number(work, place);
    int64_t entries = tensor_elements(work->operation->bias.table.gradient);
    Cell cell = {.queries = range_of(place.row, work->span, qkv->sequence_length),
                 .keys = range_of(place.column, work->span, qkv->sequence_length),
                 .table_gradients = work->table_gradients + table_row * entries};
    cell.query_gradients = carve(&sums, work->span, stride);
    cell.key_gradients = carve(&sums, work->span, stride);
    cell.value_gradients = carve(&sums, work->span, stride);
    return cell;
}

static Cell split_cell_at(const Work *work, Place place) {
    int64_t index = (place.head - work->whole_heads) * work->cells + cell_number(work, place);
    return cell_at(work, place, work->scratch.shared + index * work->sums_floats);
}

// total[rows, size] (+)= terms[rows, size]
static void add_rows(Matrix total, Matrix terms, int64_t rows, int64_t size, bool is_first) {
    if (is_first)
        copy_matrix(total, terms, rows, size, size, 1);
    for (int64_t row = 0; !is_first && row < rows; row++)
        add_floats(from_row(total, row).data, from_row(terms, row).data, size);
}

// These add some rows of a cell's sums to the gradient. Both ways of sharing out the work call them
// by rising head, row and column.
static void add_query_sums(const Head *head, Place place, const Cell *cell, Range rows) {
    add_rows(from_row(head->gradients.query, rows.first),
             from_row(cell->query_gradients, rows.first - cell->queries.first), rows.count,
             head->size, place.column == 0);
}

static void add_key_sums(const Head *head, Place place, const Cell *cell, Range rows) {
    bool is_first =
        place.row == place.column && place.head % heads_per_key(&head->operation->qkv) == 0;
    int64_t offset = rows.first - cell->keys.first;
    add_rows(from_row(head->gradients.key, rows.first), from_row(cell->key_gradients, offset),
             rows.count, head->size, is_first);
    add_rows(from_row(head->gradients.value, rows.first), from_row(cell->value_gradients, offset),
             rows.count, head->size, is_first);
}

static void prefetch_gradients(CellWorker *worker, const Cell *cell) {
    const Head *head = worker->head;
    if (cell->keys.count > PREFETCHED_SPAN)
        return;
    prefetch_rows(&worker->prefetcher, FETCH_KEY_GRADIENTS, head->gradients.key, cell->keys,
                  2 * head->size);
    if (cell->keys.first == 0)
        prefetch_rows(&worker->prefetcher, FETCH_QUERY_GRADIENTS, head->gradients.query,
                      cell->queries, head->size);
}

static void differentiate_head(const Work *work, int64_t number, float *workspace) {
    Head head = head_open(work->operation, number);
    CellWorker worker;
    cell_worker_open(&worker, &head, true, workspace + work->sums_floats);
    for (Place place = {number}; place.row < work->spans; place.row++)
        for (place.column = 0; place.column <= place.row; place.column++) {
            Cell cell = cell_at(work, place, workspace);
            prefetch_gradients(&worker, &cell);
            cell_differentiate(&worker, &cell);
            add_query_sums(&head, place, &cell, cell.queries);
            add_key_sums(&head, place, &cell, cell.keys);
        }
}

static void differentiate_split_cell(const Work *work, int64_t index, float *workspace) {
    Place place =
        place_of(work, work->whole_heads + index % work->split_heads, index / work->split_heads);
    Head head = head_open(work->operation, place.head);
    Cell cell = split_cell_at(work, place);
    CellWorker worker;
    cell_worker_open(&worker, &head, false, workspace + work->sums_floats);
    cell_differentiate(&worker, &cell);
}

static void differentiate(const void *context, int64_t task, int thread) {
    const Work *work = context;
    float *workspace = thread_workspace(work->scratch, thread);
    int64_t whole_tasks = work->whole_heads / work->sharers;
    if (task >= whole_tasks)
        differentiate_split_cell(work, task - whole_tasks, workspace);
    else
        for (int64_t i = 0; i < work->sharers; i++)
            differentiate_head(work, task * work->sharers + i, workspace);
}

static void add_split_cells(const void *context, int64_t task, int thread) {
    (void)thread;
    const Work *work = context;
    int64_t key_heads = work->split_heads / work->sharers;
    int64_t first_head = work->whole_heads + task % key_heads * work->sharers;
    Range rows = range_of(task / key_heads, SUM_ROWS, work->operation->qkv.sequence_length);
    int64_t span = rows.first / work->span;
    for (int64_t number = first_head; number < first_head + work->sharers; number++) {
        Head head = head_open(work->operation, number);
        for (Place place = {number, span, 0}; place.column <= span; place.column++) {
            Cell cell = split_cell_at(work, place);
            add_query_sums(&head, place, &cell, rows);
        }
        for (Place place = {number, span, span}; place.row < work->spans; place.row++) {
            Cell cell = split_cell_at(work, place);
            add_key_sums(&head, place, &cell, rows);
        }
    }
}

// There are heads * (length / span)^2 / 2 cells. As that is bounded, their sums are linear in the
// length.
static int64_t span_of(int64_t heads, int64_t length) {
    int64_t blocks = lround(length * sqrt(heads / (2.0 * CELLS_WANTED)) / QUERIES);
    return min_i64(max_i64(blocks * QUERIES, MIN_SPAN), length);
}

void KERNEL(attention_backward)(Backend *backend, const Attention *operation) {
    const Heads *qkv = &operation->qkv;
    int64_t heads = operation->log_sum_exp.rows, length = qkv->sequence_length;
    Work work = {operation, span_of(heads, length), .sharers = heads_per_key(qkv)};
    work.spans = divide_up(length, work.span);
    work.cells = work.spans * (work.spans + 1) / 2;
    work.split_heads = heads % (((CpuBackend *)backend)->threads * work.sharers);
    work.whole_heads = heads - work.split_heads;
    work.sums_floats = 3 * work.span * copy_stride(qkv->head_size);

    Tensor table = operation->bias.table.gradient;
    int64_t entries = tensor_elements(table), table_rows = heads / qkv->heads * work.cells;
    int64_t split_cells = work.split_heads * work.cells;
    work.scratch =
        scratch_claim(backend, split_cells * work.sums_floats + table_rows * entries,
                      work.sums_floats + cell_workspace_floats(qkv->head_size, work.span));
    work.table_gradients = work.scratch.shared + split_cells * work.sums_floats;

    run_tasks(backend, work.whole_heads / work.sharers + split_cells, differentiate, &work);
    run_tasks(backend, work.split_heads / work.sharers * divide_up(length, SUM_ROWS),
              add_split_cells, &work);
    add_column_sums(backend, tensor_view(table, 0, 1, entries), work.table_gradients, table_rows);
}
