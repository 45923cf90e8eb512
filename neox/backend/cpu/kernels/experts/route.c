// Routers. A token has few logits beside its matmuls, so they are taken one at a time.
#include <math.h>

#include "backend/cpu/kernels/dropout.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

enum {
    MAX_TOP_K = 32,
    LOGIT_COST = 32, // its exponential takes as long as passing over so many floats
};

static void jitter_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Jitter *operation = context;
    for (int64_t row = rows.first; row < rows.end; row++) {
        uint64_t key = dropout_row_key(&operation->noise, row);
        const float *input = row_of(operation->input, row);
        float *output = row_of(operation->output, row);
        for (int64_t i = 0; i < operation->input.columns; i++)
            output[i] = input[i] * jitter_factor(operation->noise.probability, random_bits(key, i));
    }
}

void KERNEL(jitter)(Backend *backend, const Jitter *operation) {
    run_ranges(backend, rows_of(operation->input), jitter_rows, operation);
}

static bool is_counted(Tensor mask, int64_t token) {
    return !tensor_present(mask) || ((const int32_t *)mask.address)[token];
}

typedef struct {
    const Sinkhorn *operation;
    float *kernel; // K: a row for each token that counts
    double *sums;  // for each expert
} SinkhornWork;

// Sets `scales` from K's column sums, weighted by the rows' scales after the first round. Returns
// their mean change.
static double sinkhorn_round(const SinkhornWork *work, int64_t tokens, float *scales,
                             bool is_first) {
    int64_t experts = work->operation->logits.columns;
    memset(work->sums, 0, experts * sizeof *work->sums);
    for (const float *row = work->kernel; row < work->kernel + tokens * experts; row += experts) {
        double weight =
            is_first ? 1 : 1 / ((double)tokens * (dot(row, scales, experts) + SINKHORN_EPSILON));
        for (int64_t i = 0; i < experts; i++)
            work->sums[i] += row[i] * weight;
    }
    double change = 0;
    for (int64_t i = 0; i < experts; i++) {
        double sum = work->sums[i] + (is_first && tokens ? 0 : SINKHORN_EPSILON);
        double scale = 1 / ((double)experts * sum);
        change += is_first ? 0 : fabs(scale - scales[i]);
        scales[i] = (float)scale;
    }
    return change / (double)experts;
}

static void sinkhorn_task(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const SinkhornWork *work = context;
    Tensor logits = work->operation->logits;
    float *scales = floats(work->operation->biases);
    int64_t tokens = 0;
    for (int64_t token = 0; token < logits.rows; token++) {
        if (!is_counted(work->operation->token_mask, token))
            continue;
        float *row = work->kernel + tokens++ * logits.columns;
        for (int64_t i = 0; i < logits.columns; i++)
            row[i] = expf(fminf(fmaxf(row_of(logits, token)[i], -SINKHORN_LIMIT), SINKHORN_LIMIT));
    }
    sinkhorn_round(work, tokens, scales, true);
    for (int round = 0; round < SINKHORN_ROUNDS; round++)
        if (sinkhorn_round(work, tokens, scales, false) < SINKHORN_TOLERANCE)
            break;
    for (int64_t i = 0; i < logits.columns; i++)
        scales[i] = logf(scales[i]);
}

void KERNEL(sinkhorn)(Backend *backend, const Sinkhorn *operation) {
    Tensor logits = operation->logits;
    Scratch scratch = scratch_claim(backend, tensor_elements(logits), 2 * logits.columns);
    run_tasks(backend, 1, sinkhorn_task,
              &(SinkhornWork){operation, scratch.shared, (double *)scratch.workspaces});
}

static int32_t *choices_of(const Route *operation, int64_t token) {
    return (int32_t *)operation->choices.address + token * operation->choices.columns;
}

static Items tokens_of(const Route *operation) {
    return (Items){operation->choices.rows, 1, LOGIT_COST * operation->logits.value.columns};
}

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

// An insertion sort. The first experts fill the list whatever their logits, so NaNs choose too.
static void choose_experts(const float *logits, const float *biases, int64_t experts,
                           int32_t *choices, int64_t top_k) {
    float keys[MAX_TOP_K] = {0};
    for (int32_t expert = 0; expert < experts; expert++) {
        float key = logits[expert] + (biases ? biases[expert] : 0);
        if (expert >= top_k && !(key > keys[top_k - 1]))
            continue;
        int64_t place = min_i64(expert, top_k - 1);
        for (; place > 0 && key > keys[place - 1]; place--) {
            keys[place] = keys[place - 1];
            choices[place] = choices[place - 1];
        }
        keys[place] = key;
        choices[place] = expert;
    }
}

// Turns them into their softmax, and returns their log-sum-exp.
static float softmax(float *values, int64_t count) {
    float peak = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        peak = values[i] > peak ? values[i] : peak;
    for (int64_t i = 0; i < count; i++)
        total += values[i] = expf(values[i] - peak);
    for (int64_t i = 0; i < count; i++)
        values[i] /= total;
    return peak + logf(total);
}

typedef struct {
    const Route *operation;
    Scratch scratch;
} RouteWork;

static void route_rows(const void *context, Range rows, int thread) {
    const Route *operation = ((const RouteWork *)context)->operation;
    float *probabilities = thread_workspace(((const RouteWork *)context)->scratch, thread);
    int64_t experts = operation->logits.value.columns, top_k = operation->choices.columns;
    for (int64_t token = rows.first; token < rows.end; token++) {
        const float *logits = row_of(operation->logits.value, token);
        float *weights = row_of(operation->weights.value, token);
        int32_t *choices = choices_of(operation, token);
        choose_experts(logits, floats(operation->biases), experts, choices, top_k);
        memcpy(probabilities, logits, experts * sizeof *logits);
        floats(operation->log_sum_exp)[token] = softmax(probabilities, experts);
        for (int64_t j = 0; j < top_k; j++)
            weights[j] = operation->renormalizes ? logits[choices[j]]
                         : operation->sigmoid    ? sigmoid(logits[choices[j]])
                                                 : probabilities[choices[j]];
        if (operation->renormalizes)
            softmax(weights, top_k);
    }
}

static double rounded(float value, float unit) {
    return (double)rintf(value / unit) * unit;
}

// A task for each expert, and one more for what is not by expert.
static void add_to_totals(const void *context, int64_t expert, int thread) {
    (void)thread;
    const Route *operation = context;
    int64_t experts = operation->logits.value.columns;
    double chosen = 0, first = 0, sum = 0;
    for (int64_t token = 0; token < operation->choices.rows; token++) {
        float log_sum_exp = floats(operation->log_sum_exp)[token];
        if (!is_counted(operation->token_mask, token))
            continue;
        if (expert == experts) {
            sum += rounded(log_sum_exp * log_sum_exp, ROUTE_SQUARE_UNIT);
            chosen++;
            continue;
        }
        for (int64_t j = 0; j < operation->choices.columns; j++)
            chosen += choices_of(operation, token)[j] == expert;
        first += choices_of(operation, token)[0] == expert;
        sum += rounded(expf(row_of(operation->logits.value, token)[expert] - log_sum_exp),
                       ROUTE_PROBABILITY_UNIT);
    }
    double *totals = (double *)operation->totals.address;
    totals[2 * experts + expert] += sum;
    totals[expert < experts ? expert : 3 * experts + 1] += chosen;
    if (expert < experts)
        totals[experts + expert] += first;
}

void KERNEL(route_forward)(Backend *backend, const Route *operation) {
    int64_t experts = operation->logits.value.columns;
    run_ranges(backend, tokens_of(operation), route_rows,
               &(RouteWork){operation, scratch_claim(backend, 0, experts)});
    if (tensor_present(operation->totals))
        run_tasks(backend, experts + 1, add_to_totals, operation);
}

static void route_token_backward(const Route *operation, int64_t token) {
    int64_t experts = operation->logits.value.columns, top_k = operation->choices.columns;
    const float *logits = row_of(operation->logits.value, token);
    const float *weights = row_of(operation->weights.value, token);
    const float *weight_gradients = row_of(operation->weights.gradient, token);
    const float *slopes =
        is_counted(operation->token_mask, token) ? floats(operation->slopes) : NULL;
    float *gradient = row_of(operation->logits.gradient, token);
    float log_sum_exp = floats(operation->log_sum_exp)[token];
    float mean = dot(weights, weight_gradients, top_k);

    // The softmax of all the logits gives each a share of `common`.
    for (int64_t i = 0; i < experts; i++)
        gradient[i] = expf(logits[i] - log_sum_exp);
    float common = operation->renormalizes || operation->sigmoid ? 0 : -mean;
    if (slopes)
        common += 2 * log_sum_exp * slopes[experts] - dot(slopes, gradient, experts);
    for (int64_t i = 0; i < experts; i++)
        gradient[i] *= common + (slopes ? slopes[i] : 0);
    for (int64_t j = 0; j < top_k; j++) {
        float own = weights[j] * (weight_gradients[j] - (operation->renormalizes ? mean : 0));
        gradient[choices_of(operation, token)[j]] +=
            operation->sigmoid ? own * (1 - weights[j]) : own;
    }
}

static void route_rows_backward(const void *context, Range rows, int thread) {
    (void)thread;
    const Route *operation = context;
    for (int64_t token = rows.first; token < rows.end; token++)
        route_token_backward(operation, token);
}

void KERNEL(route_backward)(Backend *backend, const Route *operation) {
    run_ranges(backend, tokens_of(operation), route_rows_backward, operation);
}
