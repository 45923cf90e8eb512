#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

// The token's row of the table, or -1.
static int64_t word_of(const Embedding *embedding, int64_t token) {
    int64_t row = ((const int32_t *)embedding->ids.address)[token] - embedding->first_id;
    return row >= 0 && row < embedding->words.value.rows ? row : -1;
}

static float scale_of(const Embedding *embedding) {
    return embedding->scale != 0 ? embedding->scale : 1;
}

static void look_up_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Embedding *embedding = context;
    int64_t hidden = embedding->output.value.columns;
    for (int64_t token = rows.first; token < rows.end; token++) {
        float *output = row_of(embedding->output.value, token);
        int64_t word = word_of(embedding, token);
        clear_floats(output, hidden);
        if (word >= 0)
            add_scaled_floats(output, row_of(embedding->words.value, word), scale_of(embedding),
                              hidden);
        if (tensor_present(embedding->positions.value))
            add_floats(output,
                       row_of(embedding->positions.value, token % embedding->sequence_length),
                       hidden);
    }
}

void KERNEL(embedding_forward)(Backend *backend, const Embedding *embedding) {
    run_ranges(backend, rows_of(embedding->output.value), look_up_rows, embedding);
}

enum {
    ROW_CLASSES = 256 // a row's class is its number modulo this
};

static bool is_among(int64_t row, Range classes) {
    return row >= 0 && row % ROW_CLASSES >= classes.first && row % ROW_CLASSES < classes.end;
}

// Tokens collide on rows of the tables, so each task owns some rows and visits every token.
static void scatter_to_own_rows(const void *context, Range classes, int thread) {
    (void)thread;
    const Embedding *embedding = context;
    Tensor words = embedding->words.gradient, positions = embedding->positions.gradient;
    int64_t hidden = embedding->output.gradient.columns, length = embedding->sequence_length;
    for (int64_t token = 0; token < embedding->ids.rows; token++) {
        const float *gradient = row_of(embedding->output.gradient, token);
        int64_t word = word_of(embedding, token);
        if (tensor_present(words) && is_among(word, classes))
            add_scaled_floats(row_of(words, word), gradient, scale_of(embedding), hidden);
        if (tensor_present(positions) && is_among(token % length, classes))
            add_floats(row_of(positions, token % length), gradient, hidden);
    }
}

void KERNEL(embedding_backward)(Backend *backend, const Embedding *embedding) {
    Items classes = {ROW_CLASSES, 1, 2 * tensor_elements(embedding->output.gradient) / ROW_CLASSES};
    run_ranges(backend, classes, scatter_to_own_rows, embedding);
}
