#include "backend/cpu/kernels/attention/head.h"

#include "backend/heads.h"

static HeadMatrices matrices_within(const Head *head, Tensor packed, Tensor output) {
    const Heads *qkv = &head->operation->qkv;
    if (!tensor_present(packed) || !tensor_present(output))
        return (HeadMatrices){0};
    Matrix sample = from_row(matrix_of(packed), head->first_token);
    int64_t key = key_column(qkv, head->index / heads_per_key(qkv));
    return (HeadMatrices){
        .query = corner(sample, 0, query_column(qkv, head->index)),
        .key = corner(sample, 0, key),
        .value = corner(sample, 0, key + head->size),
        .output = corner(matrix_of(output), head->first_token, head->index * head->size)};
}

Head head_open(const Attention *operation, int64_t number) {
    const Heads *qkv = &operation->qkv;
    Head head = {.operation = operation,
                 .index = number % qkv->heads,
                 .first_token = number / qkv->heads * qkv->sequence_length,
                 .size = qkv->head_size,
                 .scale = scoring_scale(operation->scoring, qkv->head_size),
                 .softcap = operation->scoring.softcap * LOG2_E,
                 .dropout = operation->dropout,
                 .log_sum_exp = row_of(operation->log_sum_exp, number)};
    head.dropout.key = random_at(head.dropout.key, operation->first_head + head.index);
    head.values = matrices_within(&head, qkv->packed.value, operation->output.value);
    head.gradients = matrices_within(&head, qkv->packed.gradient, operation->output.gradient);
    return head;
}

void head_copy_rows(const Head *head, Matrix copy, Matrix source, Range rows) {
    copy_matrix(copy, from_row(source, rows.first), rows.count, head->size,
                round_up(head->size, LANES), 1);
}

void head_copy_by_channel(const Head *head, Matrix copy, Matrix source, int64_t rows, float scale) {
    copy_matrix(copy, transposed(source), head->size, rows, round_up(rows, LANES), scale);
}

void head_row_keys(const Head *head, Range queries, RowKeys *row_keys) {
    for (int64_t i = 0; head->dropout.probability > 0 && i < queries.count; i += LANES)
        row_keys[i / LANES] =
            dropout_across_rows(&head->dropout, head->first_token + queries.first + i);
}
