// A reward model's output layer.
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

static void score_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const OutputScore *op = context;
    const int32_t *labels = (const int32_t *)op->labels.address;
    const float *weight = floats(op->weight.value);
    for (int64_t token = rows.first; token < rows.end; token++) {
        const float *input = row_of(op->input.value, token);
        float *gradient = row_or_null(op->input.gradient, token);
        bool is_scored = labels[token] >= 0;
        double score = 0;
        for (int64_t i = 0; is_scored && i < op->input.value.columns; i++)
            score += (double)input[i] * weight[i];
        floats(op->scores)[token] = (float)score;
        for (int64_t i = 0; gradient && i < op->input.value.columns; i++)
            gradient[i] = is_scored ? floats(op->score_weights)[token] * weight[i] : 0;
    }
}

// One task will do: a sequence has one scored token.
static void add_weight_gradient(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const OutputScore *op = context;
    const int32_t *labels = (const int32_t *)op->labels.address;
    for (int64_t token = 0; token < op->input.value.rows; token++)
        for (int64_t i = 0; labels[token] >= 0 && i < op->input.value.columns; i++)
            floats(op->weight.gradient)[i] +=
                floats(op->score_weights)[token] * row_of(op->input.value, token)[i];
}

void KERNEL(output_score)(Backend *backend, const OutputScore *operation) {
    run_ranges(backend, rows_of(operation->input.value), score_rows, operation);
    if (tensor_present(operation->input.gradient) && tensor_present(operation->weight.gradient))
        run_tasks(backend, 1, add_weight_gradient, operation);
}
