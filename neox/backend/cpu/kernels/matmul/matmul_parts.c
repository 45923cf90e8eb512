#include "backend/cpu/kernels/matmul/matmul_parts.h"

enum {
    ROW_UNIT = 2, // any even number of rows, from four on, goes in tiles of six and four
    // Fetching and packing an element of an operand takes as long as about this many multiply-adds.
    LEFT_COST = 8,
    RIGHT_COST = 24,
    MIN_WORK = 1 << 18,       // multiply-adds that are worth a thread
    MIN_ROUND_WORK = 1 << 21, // and a round
    MAX_ROUNDS = 3,
    ROUND_GAIN = 24, // a second round saves about one part in this many, and a third half as much
};

static int64_t largest_share(int64_t total, int64_t unit, int64_t count) {
    return divide_up(divide_up(total, unit), count) * unit;
}

// These costs are for one step of the depth.
static int64_t rectangle_cost(int64_t rows, int64_t columns) {
    return rows * columns + RIGHT_COST * columns +
           LEFT_COST * rows * divide_up(columns, LARGE_COLUMNS);
}

// A cut between rows packs the right operand again, and one between columns fetches the left.
static bool cuts_columns(int64_t rows, int64_t columns) {
    return columns >= 4 * PANEL && LEFT_COST * rows < RIGHT_COST * columns;
}

static int64_t count_rounds(int64_t rows, int64_t columns, int64_t depth) {
    int64_t cost = cuts_columns(rows, columns) ? LEFT_COST * rows : RIGHT_COST * columns,
            rounds = 1;
    for (int64_t gain = rows * columns / ROUND_GAIN, work = rows * columns * depth / 4;
         rounds < MAX_ROUNDS && cost <= gain && work >= MIN_ROUND_WORK; gain /= 2, work /= 4)
        rounds++;
    return rounds;
}

MatmulParts parts_cut(const LargeMatmul *large, int64_t threads, bool is_alone) {
    const Matmul *whole = &large->matmul;
    int64_t height = row_unit(large->bf16, ROW_UNIT), width = column_unit(large->bf16);
    MatmulParts best = {0};
    int64_t least = INT64_MAX;
    threads = max_i64(1, min_i64(threads, whole->rows * whole->columns * whole->depth / MIN_WORK));
    for (int64_t across = 1; across <= min_i64(threads, divide_up(whole->columns, width));
         across++) {
        int64_t down = min_i64(threads / across, divide_up(whole->rows, height));
        int64_t rows = largest_share(whole->rows, height, down);
        int64_t columns = largest_share(whole->columns, width, across);
        if (rectangle_cost(rows, columns) >= least)
            continue;
        least = rectangle_cost(rows, columns);
        best =
            (MatmulParts){down, across, is_alone ? 1 : count_rounds(rows, columns, whole->depth)};
    }
    return best;
}

// Each round but the last takes three quarters of what is left.
bool parts_get(const LargeMatmul *large, MatmulParts parts, int64_t rectangle, int64_t round,
               Range *rows, Range *columns) {
    const Matmul *whole = &large->matmul;
    int64_t height = row_unit(large->bf16, ROW_UNIT), width = column_unit(large->bf16);
    *rows = share_of(whole->rows, height, rectangle / parts.across, parts.down);
    *columns = share_of(whole->columns, width, rectangle % parts.across, parts.across);
    for (int64_t i = 0; i <= round && i + 1 < parts.rounds; i++) {
        bool by_columns = cuts_columns(rows->count, columns->count);
        Range *range = by_columns ? columns : rows;
        int64_t unit = by_columns ? width : row_unit(large->bf16, TILE_ROWS);
        Range most = range_from(range->first, round_up(range->count * 3 / 4, unit), range->end);
        *range = i == round ? most : range_between(most.end, range->end);
    }
    return round < parts.rounds && rows->count > 0 && columns->count > 0;
}
