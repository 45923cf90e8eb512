// A block of the right operand is packed into panels, to stay in the L2 cache while the left one
// passes a strip at a time. Meanwhile the next strip is fetched, and in the end the next block.
#include "backend/cpu/kernels/matmul/large_matmul.h"

#include "backend/cpu/kernels/matmul/bf16_matmul.h"

enum {
    FETCHING_STRIPS = 4 // the last ones; fetched earlier, the next block would be evicted again
};

typedef struct {
    Range steps, columns;
} RightBlock;

// Blocks are about equal, so that none is too thin to be efficient.
static int64_t even_size(int64_t total, int64_t most, int64_t multiple) {
    return round_up(divide_up(total, divide_up(total, most)), multiple);
}

static int64_t block_depth(const LargeMatmul *large) {
    return large->bf16 ? even_size(large->matmul.depth, 2 * LARGE_DEPTH, BF16_STEPS)
                       : even_size(large->matmul.depth, LARGE_DEPTH, LINE);
}

// Counts down the depth, then across the columns. After the last block, there are no columns.
static RightBlock block_at(const LargeMatmul *large, int64_t index) {
    const Matmul *whole = &large->matmul;
    int64_t depth = block_depth(large), down = divide_up(whole->depth, depth);
    int64_t width = even_size(whole->columns, LARGE_COLUMNS, column_unit(large->bf16));
    return (RightBlock){range_of(index % down, depth, whole->depth),
                        range_of(index / down, width, whole->columns)};
}

static int64_t packed_depth(const LargeMatmul *large, int64_t depth) {
    return large->bf16 ? bf16_pairs(depth) : depth;
}

static int64_t prepacked_offset(const LargeMatmul *large, RightBlock block) {
    return packed_depth(large, block.steps.first) * round_up(large->matmul.columns, PANEL) +
           packed_depth(large, block.steps.count) * block.columns.first;
}

// As copy_matrix, but quicker for narrow rows. `width` is a constant at each call.
ALWAYS_INLINE void pack_rows(Matrix to, Matrix from, int64_t rows, int64_t columns, int width) {
    if (columns < width || from.column_stride != 1) {
        copy_matrix(to, from, rows, columns, width, 1);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        UNROLLED for (int i = 0; i < width; i += LANES) {
            store(corner(to, row, 0).data + i, load(corner(from, row, 0).data + i));
        }
    }
}

// Panel after panel, each [depth, PANEL].
static void pack_block(const LargeMatmul *large, RightBlock block, float *panels) {
    Matrix right = corner(large->matmul.right, block.steps.first, block.columns.first);
    int64_t depth = block.steps.count, columns = block.columns.count;
    for (int64_t column = 0; column < columns; column += PANEL) {
        Matrix panel = row_major(panels + column * packed_depth(large, depth), PANEL);
        int64_t count = min_i64(PANEL, columns - column);
        if (large->bf16)
            bf16_pack_panel(panel.data, corner(right, 0, column), depth, count);
        else
            pack_rows(panel, corner(right, 0, column), depth, count, PANEL);
    }
}

void prepack_panel(const LargeMatmul *large, int64_t panel, float *prepacked) {
    const Matmul *whole = &large->matmul;
    for (int64_t i = 0, depth = block_depth(large); i * depth < whole->depth; i++) {
        RightBlock block = {range_of(i, depth, whole->depth),
                            range_of(panel, PANEL, whole->columns)};
        pack_block(large, block, prepacked + prepacked_offset(large, block));
    }
}

// The part of the matmul that one block makes.
static Matmul open_block(const LargeMatmul *large, RightBlock block, float *panels) {
    const Matmul *whole = &large->matmul;
    Matmul part = {.result = corner(whole->result, 0, block.columns.first),
                   .left = corner(whole->left, 0, block.steps.first),
                   .right = row_major(panels, PANEL),
                   .rows = whole->rows,
                   .columns = block.columns.count,
                   .depth = block.steps.count,
                   .accumulate = whole->accumulate || block.steps.first > 0,
                   .bias = whole->bias ? whole->bias + block.columns.first : NULL,
                   .panel_stride = packed_depth(large, block.steps.count) * PANEL};
    if (large->prepacked)
        part.right = row_major(large->prepacked + prepacked_offset(large, block), PANEL);
    else
        pack_block(large, block, panels);
    return part;
}

static Lookahead look_at_block(const LargeMatmul *large, RightBlock block) {
    if (block.columns.count <= 0 || large->is_cached)
        return (Lookahead){0};
    if (large->prepacked)
        return look_at(row_major(large->prepacked + prepacked_offset(large, block), LARGE_DEPTH),
                       packed_depth(large, block.steps.count) * block.columns.count / LARGE_DEPTH,
                       LARGE_DEPTH);
    return look_at(corner(large->matmul.right, block.steps.first, block.columns.first),
                   block.steps.count, block.columns.count);
}

static Lookahead look_at_strip(const LargeMatmul *large, RightBlock block, int64_t strip) {
    const Matmul *whole = &large->matmul;
    if (block.columns.count <= 0 || large->is_cached)
        return (Lookahead){0};
    Range rows = range_of(strip, LARGE_STRIP, whole->rows);
    return look_at(corner(whole->left, rows.first, block.steps.first), rows.count,
                   block.steps.count);
}

static void multiply_strip(const LargeMatmul *large, Matmul strip, float *workspace) {
    if (large->bf16) {
        bf16_multiply_strip(large->bf16, &strip, workspace);
        return;
    }
    // Read where they lie, steps that are far apart would evict one another from the cache.
    if (strip.left.column_stride != 1 && !large->is_cached) {
        Matrix packed = row_major(workspace, LARGE_STRIP);
        pack_rows(packed, transposed(strip.left), strip.depth, strip.rows, LARGE_STRIP);
        strip.left = transposed(packed);
    }
    multiply(&strip);
}

// Nothing runs yet that could hide this, but packing would ask for only a few lines at a time.
static void fetch_first(const LargeMatmul *large) {
    Lookahead strip = look_at_strip(large, block_at(large, 0), 0);
    Lookahead both = followed_by(look_at_block(large, block_at(large, 0)), &strip);
    fetch_lines(&both, lines_of(both));
}

void multiply_large(const LargeMatmul *large, float *workspace) {
    const Matmul *whole = &large->matmul;
    int64_t strips = divide_up(whole->rows, LARGE_STRIP), blocks = 0;
    int64_t fetching = min_i64(strips, FETCHING_STRIPS);
    while (block_at(large, blocks).columns.count > 0)
        blocks++;
    if (!large->prepacked)
        fetch_first(large);
    for (int64_t index = 0; index < blocks; index++) {
        RightBlock block = block_at(large, index), next = block_at(large, index + 1);
        Matmul part = open_block(large, block, workspace);
        for (int64_t i = 0; i < strips; i++) {
            Lookahead later = share_of_runs(whole->ahead, index * strips + i, blocks * strips);
            Lookahead soon = later;
            if (i >= strips - fetching)
                soon = followed_by(
                    share_of_runs(look_at_block(large, next), i - (strips - fetching), fetching),
                    &later);
            Range rows = range_of(i, LARGE_STRIP, whole->rows);
            Matmul strip = part;
            strip.result = corner(part.result, rows.first, 0);
            strip.left = corner(part.left, rows.first, 0);
            strip.rows = rows.count;
            strip.ahead = followed_by(i + 1 < strips ? look_at_strip(large, block, i + 1)
                                                     : look_at_strip(large, next, 0),
                                      &soon);
            multiply_strip(large, strip, workspace + LARGE_DEPTH * LARGE_COLUMNS);
        }
    }
}
