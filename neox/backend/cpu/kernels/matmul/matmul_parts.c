#include "backend/cpu/kernels/matmul/matmul_parts.h"

enum {
    ROW_UNIT = 2, // any even number of rows, from four on, goes in tiles of six and four
    // Fetching and packing an element of an operand takes as long as about this many multiply-adds.
    LEFT_COST = 8,
    RIGHT_COST = 24,
    MIN_WORK = 1 << 18,       // multiply-adds that are worth a thread
    MIN_ROUND_WORK = 1 << 21, // and a round
};

static int64_t largest_share(int64_t total, int64_t unit, int64_t count) {
    return divide_up(divide_up(total, unit), count) * unit;
}

MatmulParts parts_cut(const Matmul *matmul, int64_t threads, bool is_alone) {
    int64_t work = matmul->rows * matmul->columns * matmul->depth, least = INT64_MAX;
    MatmulParts best = {.rounds = 1};
    threads = max_i64(1, min_i64(threads, work / MIN_WORK));
    for (int64_t across = 1; across <= min_i64(threads, divide_up(matmul->columns, PANEL));
         across++) {
        int64_t down = min_i64(threads / across, divide_up(matmul->rows, ROW_UNIT));
        int64_t rows = largest_share(matmul->rows, ROW_UNIT, down);
        int64_t columns = largest_share(matmul->columns, PANEL, across);
        int64_t cost = rows * columns + RIGHT_COST * columns +
                       LEFT_COST * rows * divide_up(columns, LARGE_COLUMNS);
        if (cost < least)
            least = cost, best.down = down, best.across = across;
    }
    for (work /= best.down * best.across * 4;
         !is_alone && best.rounds < MAX_ROUNDS && work >= MIN_ROUND_WORK; work /= 4)
        best.rounds++;
    return best;
}

// Each round but the last takes three quarters of what is left, cut where that repacks least.
bool parts_get(const Matmul *whole, MatmulParts parts, int64_t rectangle, int64_t round,
               Range *rows, Range *columns) {
    *rows = share_of(whole->rows, ROW_UNIT, rectangle / parts.across, parts.down);
    *columns = share_of(whole->columns, PANEL, rectangle % parts.across, parts.across);
    for (int64_t i = 0; i <= round && i + 1 < parts.rounds; i++) {
        bool by_columns =
            columns->count >= 4 * PANEL && RIGHT_COST * columns->count > LEFT_COST * rows->count;
        Range *range = by_columns ? columns : rows;
        int64_t unit = by_columns ? PANEL : ROW_UNIT;
        int64_t taken = min_i64(round_up(range->count * 3 / 4, unit), range->count);
        *range = i == round ? (Range){range->first, taken, range->first + taken}
                            : (Range){range->first + taken, range->count - taken, range->end};
    }
    return round < parts.rounds && rows->count > 0 && columns->count > 0;
}
