#include "backend/cpu/kernels/matmul/bf16_matmul.h"

#include "backend/cpu/kernels/matmul/large_matmul.h"
#include "backend/cpu/kernels/matmul/tiles.h"
#include "backend/cpu/onednn.h"

enum {
    HALF = BF16_STEPS / 2
};

// With AVX-512, this file alone is compiled for BF16 too, and runs only where there is that. The
// other sets emulate the instructions, so that all around them can be tested on any processor.
#ifdef __AVX512BF16__
ALWAYS_INLINE Vector paired(Vector first, Vector second) {
    Bits interleaved = (Bits)lane_numbers() * 0x10001 + (LANES << 16);
    return (Vector)_mm512_permutexvar_epi16((__m512i)interleaved,
                                            (__m512i)_mm512_cvtne2ps_pbh(second, first));
}

ALWAYS_INLINE Vector multiply_add(Vector sum, Vector left, Vector right) {
    return _mm512_dpbf16_ps(sum, (__m512bh)left, (__m512bh)right);
}
#else
ALWAYS_INLINE Vector upper_half(Bits bits) {
    return (Vector)(bits & 0xffff0000);
}

// To nearest even, in the upper half. A NaN must not carry into its sign.
ALWAYS_INLINE Bits rounded(Vector value) {
    Bits bits = (Bits)value;
    Mask is_number = (bits & 0x7fffffff) <= 0x7f800000;
    return bits + ((0x7fff + (bits >> 16 & 1)) & (Bits)is_number);
}

ALWAYS_INLINE Vector paired(Vector first, Vector second) {
    return (Vector)(rounded(first) >> 16 | (Bits)upper_half(rounded(second)));
}

ALWAYS_INLINE Vector multiply_add(Vector sum, Vector left, Vector right) {
    sum += upper_half((Bits)left) * upper_half((Bits)right);
    return sum + (Vector)((Bits)left << 16) * (Vector)((Bits)right << 16);
}
#endif

// A vector of `source` from (row, column) on, along its stride of 1; zero beyond its edges.
ALWAYS_INLINE Vector load_within(Matrix source, int64_t row, int64_t column, int64_t rows,
                                 int64_t columns) {
    if (row >= rows || column >= columns)
        return splat(0);
    return load_some(corner(source, row, column).data,
                     source.column_stride == 1 ? columns - column : rows - row);
}

// Vector `i` of a square of LANES pairs by LANES columns, from a [depth, columns] source.
ALWAYS_INLINE Vector load_pairs(Matrix from, int64_t i, int64_t depth, int64_t columns) {
    int64_t step = from.column_stride == 1 ? i : 0, column = from.column_stride == 1 ? 0 : i;
    return paired(load_within(from, step, column, depth, columns),
                  load_within(from, step + HALF, column, depth, columns));
}

ALWAYS_INLINE void pack_square(Matrix to, Matrix from, int64_t depth, int64_t columns) {
    int64_t stride = to.column_stride == 1 ? to.row_stride : to.column_stride;
    if ((to.column_stride == 1) == (from.column_stride == 1)) {
        for (int i = 0; i < LANES; i++)
            store(to.data + i * stride, load_pairs(from, i, depth, columns));
        return;
    }
    Vector square[LANES];
    for (int i = 0; i < LANES; i++)
        square[i] = load_pairs(from, i, depth, columns);
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        store(to.data + i * stride, square[i]);
    }
}

// to[bf16_pairs(depth), padded_columns] = from[depth, columns], in any orientations.
// `ahead` is fetched meanwhile.
static void pack(Matrix to, Matrix from, int64_t depth, int64_t columns, int64_t padded_columns,
                 Lookahead ahead) {
    int64_t lines =
        divide_up(lines_of(ahead), bf16_pairs(depth) / LANES * divide_up(padded_columns, LANES));
    for (int64_t pair = 0; pair < bf16_pairs(depth); pair += LANES) {
        int64_t step = pair / HALF * BF16_STEPS + pair % HALF;
        for (int64_t column = 0; column < padded_columns; column += LANES) {
            Matrix destination = corner(to, pair, column), source = corner(from, step, column);
            fetch_lines(&ahead, lines);
            if (step + HALF + LANES > depth || column + LANES > columns)
                pack_square(destination, source, depth - step, columns - column);
            else if (source.column_stride == 1)
                pack_square(destination, row_major(source.data, source.row_stride), HALF + LANES,
                            LANES);
            else
                pack_square(destination, source, HALF + LANES, LANES);
        }
    }
}

void bf16_pack_panel(float *panel, Matrix right, int64_t depth, int64_t columns) {
    pack(row_major(panel, PANEL), right, depth, columns, PANEL, (Lookahead){0});
}

_Static_assert(LARGE_STRIP <= +ONEDNN_MAX_ROWS && LARGE_DEPTH <= +ONEDNN_MAX_PAIRS &&
                   LARGE_COLUMNS <= +ONEDNN_MAX_COLUMNS,
               "a strip must suit oneDNN");

// Its fast code wants a dense result of its own. It fetches nothing ahead, so the work on either
// side of it does.
static bool multiply_by_onednn(const Matmul *strip, float *workspace) {
    OnednnMatmul matmul = {.result = workspace + LARGE_STRIP * LARGE_DEPTH,
                           .left = workspace,
                           .right = strip->right.data,
                           .rows = round_up(strip->rows, ONEDNN_UNIT),
                           .columns = round_up(strip->columns, ONEDNN_PANEL),
                           .pairs = bf16_pairs(strip->depth)};
    pack(transposed(row_major(workspace, matmul.pairs)), transposed(strip->left), strip->depth,
         strip->rows, matmul.rows, look_at(strip->result, strip->rows, strip->columns));
    if (!onednn_multiply(matmul))
        return false;
    Lookahead ahead = strip->ahead;
    int64_t lines = divide_up(lines_of(ahead), strip->rows * divide_up(strip->columns, LANES));
    for (int64_t row = 0; row < strip->rows; row++) {
        float *result = corner(strip->result, row, 0).data;
        const float *start = strip->accumulate ? result : strip->bias;
        for (int64_t i = 0; i < strip->columns; i += LANES) {
            int64_t count = strip->columns - i;
            fetch_lines(&ahead, lines);
            Vector sum = load(matmul.result + row * matmul.columns + i);
            store_some(result + i, start ? sum + load_some(start + i, count) : sum, count);
        }
    }
    return true;
}

void bf16_multiply_strip(Bf16Matmuls *bf16, const Matmul *strip, float *workspace) {
    if (bf16->by_onednn) {
        if (!bf16->failed && !multiply_by_onednn(strip, workspace))
            bf16->failed = true;
        return;
    }
    Matmul pairs = *strip;
    pairs.depth = bf16_pairs(strip->depth);
    pairs.left = strip->left.column_stride == 1 ? row_major(workspace, LARGE_DEPTH + LINE)
                                                : transposed(row_major(workspace, LARGE_STRIP));
    pack(transposed(pairs.left), transposed(strip->left), strip->depth, strip->rows, strip->rows,
         (Lookahead){0});
    multiply_tiles(&pairs);
}
