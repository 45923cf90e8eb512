#include "backend/conformance/exercises.h"

#include <math.h>
#include <stdlib.h>

#include "backend/conformance/operands.h"
#include "base/memory.h"
#include "base/random.h"

void exercise_embedding(Trial *trial, const Sizes *sizes) {
    Embedding op = {.sequence_length = sizes->length, sizes->first, sizes->scale};
    op.ids = trial_random(trial, "ids", DTYPE_I32, tokens_of(sizes), 1, 0,
                          sizes->count + 2 * sizes->first);
    if (sizes->count)
        op.words = PARAMETER(trial, "words", sizes->count, sizes->width);
    if (!sizes->bare)
        op.positions = PARAMETER(trial, "positions", sizes->length + 2, sizes->width);
    op.output = OUTPUT(trial, "output", tokens_of(sizes), sizes->width);
    RUN(trial, embedding_forward, &op);
    RUN(trial, embedding_backward, &op);
}

static void weight_and_bias(Trial *trial, const Sizes *sizes, int64_t width, Variable *weight,
                            Variable *bias) {
    if (sizes->parameterless)
        return;
    *weight = PARAMETER(trial, "weight", 1, sizes->normalizer == NORMALIZER_LENGTH ? 1 : width);
    if (sizes->normalizer == NORMALIZER_STANDARD)
        *bias = PARAMETER(trial, "bias", 1, width);
}

// For NORMALIZER_LENGTH, `range` is the epsilon: a large one is what some rows are divided by.
static float epsilon_of(const Sizes *sizes) {
    return sizes->range ? sizes->range : 1e-2f;
}

void exercise_add_norm(Trial *trial, const Sizes *sizes) {
    int64_t tokens = tokens_of(sizes), width = sizes->width;
    AddNorm op = {.epsilon = epsilon_of(sizes), sizes->normalizer, sizes->weight_offset};
    op.sum = OUTPUT(trial, "sum", tokens, width);
    if (!sizes->bare)
        op.residual = trial_random(trial, "residual", trial->precision, tokens, width, -1, 3);
    if (sizes->in_place)
        op.sum.value = op.residual;
    for (int way = 0; way < sizes->extra; way++) {
        op.branches[way].input = INPUT(trial, "branch", tokens, width, 1);
        op.branches[way].dropout = dropout_of(trial, sizes, 7 + way);
        if (sizes->in_place)
            op.branches[way].input.gradient = op.sum.gradient;
    }
    for (int way = 0; way < sizes->count; way++) {
        Norm *norm = &op.norms[way];
        if (sizes->closes && way > 0) {
            *norm = op.norms[0];
            norm->output =
                (Variable){.gradient = random_values(trial, "gradient", tokens, width, 1)};
            continue;
        }
        weight_and_bias(trial, sizes, width, &norm->weight, &norm->bias);
        norm->output = OUTPUT(trial, "output", tokens, width);
    }
    if (sizes->count)
        op.statistics = trial_tensor(trial, "statistics", DTYPE_F32, tokens, 2, NULL);
    RUN(trial, add_norm_forward, &op);
    RUN(trial, add_norm_backward, &op);
}

void exercise_linear(Trial *trial, const Sizes *sizes) {
    Linear op = {INPUT(trial, "input", tokens_of(sizes), sizes->width, 1)};
    bool packs = sizes->packed == DTYPE_NF4 ||
                 (sizes->packed == DTYPE_BF16 && trial->precision == DTYPE_F32);
    if (packs)
        op.weight.value =
            trial_random(trial, "weight", sizes->packed, sizes->count, sizes->width, -1, 1);
    else
        op.weight = PARAMETER(trial, "weight", sizes->count, sizes->width);
    if (!sizes->bare)
        op.bias = PARAMETER(trial, "bias", 1, sizes->count);
    op.output = OUTPUT(trial, "output", tokens_of(sizes), sizes->count);
    op.accumulates = sizes->accumulates;
    op.fp8 = sizes->fp8;
    if (op.accumulates) {
        op.output.value = random_values(trial, "output so far", tokens_of(sizes), sizes->count, 1);
        op.input.gradient =
            random_values(trial, "gradient so far", tokens_of(sizes), sizes->width, 1);
    }
    if (sizes->forward_only)
        op.output.gradient = (Tensor){0};
    RUN(trial, linear_forward, &op);
    if (sizes->forward_only)
        return;
    Linear weight_half = op;
    if (sizes->in_halves)
        op.weight.gradient = op.bias.gradient = weight_half.input.gradient = (Tensor){0};
    RUN(trial, linear_backward, &op);
    if (sizes->in_halves)
        RUN(trial, linear_backward, &weight_half);
}

void exercise_bias_activation(Trial *trial, const Sizes *sizes) {
    BiasActivation op = {sizes->function};
    int64_t inputs = sizes->gated ? 2 * sizes->width : sizes->width;
    op.input = INPUT(trial, "input", tokens_of(sizes), inputs, sizes->range);
    if (!sizes->bare)
        op.bias = PARAMETER(trial, "bias", 1, inputs);
    op.output = OUTPUT(trial, "output", tokens_of(sizes), sizes->width);
    if (sizes->in_place)
        op.input.gradient = op.output.gradient;
    RUN(trial, bias_activation_forward, &op);
    RUN(trial, bias_activation_backward, &op);
}

// If it is worked on `in_place`, its gradient starts as something.
static Heads heads_of(Trial *trial, const Sizes *sizes, double range, bool in_place) {
    Heads qkv = {.heads = sizes->count,
                 sizes->width,
                 sizes->length,
                 sizes->key_heads ? sizes->key_heads : sizes->count};
    int64_t tokens = tokens_of(sizes), columns = (qkv.heads + 2 * qkv.key_heads) * qkv.head_size;
    qkv.packed.value = random_values(trial, "qkv", tokens, columns, range);
    qkv.packed.gradient = in_place ? random_values(trial, "qkv gradient", tokens, columns, 1)
                                   : unwritten(trial, "qkv gradient", tokens, columns);
    return qkv;
}

// Plays a second rank that holds what this one does.
static void add_twin(const void *context, Tensor sums) {
    const Trial *trial = context;
    RUN(trial, accumulate, (&(Accumulate){sums, sums}));
}

// With `key_heads`, the keys have parameters of their own.
void exercise_head_norm(Trial *trial, const Sizes *sizes) {
    HeadNorm op = {.qkv = heads_of(trial, sizes, 1, true),
                   .epsilon = epsilon_of(sizes),
                   .normalizer = sizes->normalizer,
                   .weight_offset = sizes->weight_offset,
                   .across_heads = sizes->across_heads,
                   .ranks = 1 + (int)sizes->extra,
                   .all_reduce = add_twin,
                   .context = trial};
    op.output = unwritten(trial, "output", tokens_of(sizes), op.qkv.packed.value.columns);
    weight_and_bias(trial, sizes, (sizes->shared_by_heads ? 1 : sizes->count) * sizes->width,
                    &op.query.weight, &op.query.bias);
    op.key = op.query;
    if (sizes->key_heads)
        weight_and_bias(trial, sizes,
                        (sizes->shared_by_heads ? 1 : sizes->key_heads) * sizes->width,
                        &op.key.weight, &op.key.bias);
    op.statistics = trial_tensor(trial, "statistics", DTYPE_F32, tokens_of(sizes),
                                 2 * (op.qkv.heads + op.qkv.key_heads), NULL);
    RUN(trial, head_norm_forward, &op);
    RUN(trial, head_norm_backward, &op);
}

void exercise_rotary(Trial *trial, const Sizes *sizes) {
    Rotary op = {heads_of(trial, sizes, 1, true)};
    op.table = trial_random(trial, "table", DTYPE_F32, sizes->length, 2 * sizes->extra, -1, 1);
    RUN(trial, rotary_forward, &op);
    RUN(trial, rotary_backward, &op);
}

// Documents average 40 tokens, and a query sees a quarter of the blocks besides its own.
static AttentionMask mask_of(Trial *trial, const Sizes *sizes) {
    AttentionMask mask = {sizes->window, .block_size = sizes->block_size};
    int64_t tokens = tokens_of(sizes),
            blocks = divide_up(sizes->length, max_i64(mask.block_size, 1));
    int64_t rows = sizes->layout_by_head ? sizes->count * blocks : blocks;
    double *values = memory_new(tokens + rows * blocks, sizeof *values);
    for (int64_t token = 0; token < tokens; token++) {
        int64_t position = token % sizes->length;
        values[token] =
            position == 0 || random_at(1, token) % 40 == 0 ? position : values[token - 1];
    }
    if (sizes->documents)
        mask.document_starts = trial_tensor(trial, "document starts", DTYPE_I32, tokens, 1, values);
    for (int64_t i = 0; i < rows * blocks; i++)
        values[i] = i / blocks % blocks == i % blocks || random_at(2, i) % 4 == 0;
    if (mask.block_size)
        mask.layout = trial_tensor(trial, "layout", DTYPE_U8, rows, blocks, values);
    free(values);
    return mask;
}

static DistanceBias bias_of(Trial *trial, const Sizes *sizes) {
    DistanceBias bias = {.slope_scale = 2, .table_scale = 1.5f};
    if (sizes->slopes)
        bias.slopes = trial_random(trial, "slopes", DTYPE_F32, 1, sizes->count, 0, 0.1);
    if (!sizes->buckets)
        return bias;
    double *buckets = memory_new(sizes->length, sizeof *buckets);
    for (int64_t distance = 0; distance < sizes->length; distance++)
        buckets[distance] = fmin(floor(sqrt(distance)), sizes->buckets - 1);
    bias.buckets = trial_tensor(trial, "buckets", DTYPE_I32, 1, sizes->length, buckets);
    bias.table = PARAMETER(trial, "table", sizes->buckets, sizes->count);
    free(buckets);
    return bias;
}

void exercise_attention(Trial *trial, const Sizes *sizes) {
    Attention op = {heads_of(trial, sizes, sizes->range, false)};
    op.output = OUTPUT(trial, "output", tokens_of(sizes), sizes->count * sizes->width);
    op.log_sum_exp = trial_tensor(trial, "log-sum-exp", DTYPE_F32, sizes->samples * sizes->count,
                                  sizes->length, NULL);
    op.dropout = dropout_of(trial, sizes, 11);
    op.dropout.first_row = 0;
    op.first_head = sizes->first;
    op.mask = mask_of(trial, sizes);
    op.bias = bias_of(trial, sizes);
    op.scoring = (ScoreFunction){sizes->scale, sizes->softcap};
    RUN(trial, attention_forward, &op);
    RUN(trial, attention_backward, &op);
}

// Each of `samples` slots, from the last, gets `extra` tokens; those of the first end it, and those
// of the last begin it. A token of padding follows.
void exercise_cached_attention(Trial *trial, const Sizes *sizes) {
    int64_t tokens = sizes->samples * sizes->extra + 1;
    Sizes as_one = *sizes;
    as_one.samples = 1;
    as_one.documents = false;
    CachedAttention op = {.mask = mask_of(trial, &as_one)};
    op.bias = bias_of(trial, sizes);
    op.scoring = (ScoreFunction){sizes->scale, sizes->softcap};
    as_one.length = tokens;
    op.qkv = heads_of(trial, &as_one, sizes->range, true);
    op.qkv.sequence_length = sizes->length;
    double *slots = memory_new(3 * tokens, sizeof *slots);
    double *positions = slots + tokens, *starts = positions + tokens;
    for (int64_t token = 0; token < tokens - 1; token++) {
        int64_t order = token / sizes->extra;
        int64_t first = (sizes->length - sizes->extra) * order / (sizes->samples - 1);
        slots[token] = sizes->samples - 1 - order;
        positions[token] = first + token % sizes->extra;
        starts[token] = floor(first / 2.0);
    }
    slots[tokens - 1] = -1;
    op.slots = trial_tensor(trial, "slots", DTYPE_I32, tokens, 1, slots);
    op.positions = trial_tensor(trial, "positions", DTYPE_I32, tokens, 1, positions);
    if (sizes->documents)
        op.mask.document_starts = trial_tensor(trial, "starts", DTYPE_I32, tokens, 1, starts);
    free(slots);
    op.cache = random_values(trial, "cache", sizes->samples * op.qkv.key_heads * sizes->length,
                             2 * sizes->width, sizes->range);
    op.output = unwritten(trial, "output", tokens, sizes->count * sizes->width);
    RUN(trial, cached_attention, &op);
}

// Plays ranks 0 and 2 of three, whose summaries are all zero.
static void gather_from_neighbours(const void *context, Tensor summaries) {
    const Trial *trial = context;
    for (int rank = 0; trial->backend && rank < 3; rank += 2)
        backend_clear(trial->backend, tensor_rows(summaries, rank, 1));
}

void exercise_output_loss(Trial *trial, const Sizes *sizes) {
    OutputLoss op = {INPUT(trial, "input", tokens_of(sizes), sizes->width, sizes->range)};
    op.weight = PARAMETER(trial, "weight", sizes->count, sizes->width);
    op.labels = trial_random(trial, "labels", DTYPE_I32, tokens_of(sizes), 1, -sizes->count / 8.0,
                             sizes->count + 2 * sizes->first);
    if (sizes->first)
        op.split = (VocabularySplit){sizes->count + 2 * sizes->first, sizes->first, 1, 3,
                                     gather_from_neighbours,          trial};
    op.loss_weights =
        trial_random(trial, "loss weights", DTYPE_F32, sizes->extra ? tokens_of(sizes) : 1, 1,
                     sizes->extra ? -2 : 1, 2);
    op.losses = trial_tensor(trial, "losses", DTYPE_F32, tokens_of(sizes), 1, NULL);
    if (sizes->with_bias)
        op.bias = PARAMETER(trial, "bias", 1, sizes->count);
    op.z_loss = sizes->z_loss;
    op.softcap = sizes->softcap;
    if (sizes->bare)
        op.input.gradient = (Tensor){0};
    RUN(trial, output_loss, &op);
    RUN(trial, sum, (&(Sum){op.losses, scalar(trial, "loss sum", DTYPE_F64, 10)}));
}

void exercise_output_score(Trial *trial, const Sizes *sizes) {
    int64_t tokens = tokens_of(sizes);
    OutputScore op = {INPUT(trial, "input", tokens, sizes->width, sizes->range)};
    op.weight = PARAMETER(trial, "weight", 1, sizes->width);
    op.labels = trial_random(trial, "labels", DTYPE_I32, tokens, 1, -9, 3);
    op.score_weights = trial_random(trial, "score weights", DTYPE_F32, tokens, 1, -2, 2);
    op.scores = trial_tensor(trial, "scores", DTYPE_F32, tokens, 1, NULL);
    if (sizes->bare)
        op.input.gradient = (Tensor){0};
    RUN(trial, output_score, &op);
}

// `count` is 2 for pairs.
void exercise_preference_loss(Trial *trial, const Sizes *sizes) {
    int64_t rows = sizes->samples, length = sizes->length;
    PreferenceLoss op = {
        .scale = sizes->scale, .z_loss = sizes->z_loss, .is_pairwise = sizes->count == 2};
    op.values = trial_random(trial, "values", DTYPE_F32, rows, length, -1, 1);
    op.targets = trial_random(trial, "targets", DTYPE_F32, rows, 2, -2, 2);
    op.sums = trial_tensor(trial, "sums", DTYPE_F32, rows, 1, NULL);
    op.losses = trial_tensor(trial, "losses", DTYPE_F32, rows, 1, NULL);
    op.loss_weight = scalar(trial, "loss weight", DTYPE_F32, 0.375);
    if (!sizes->bare)
        op.gradient = trial_tensor(trial, "gradient", DTYPE_F32, rows, length, NULL);
    RUN(trial, preference_loss, &op);
}

// There and back, which is exact.
void exercise_cast(Trial *trial, const Sizes *sizes) {
    DType dtype = sizes->bare ? DTYPE_F16 : DTYPE_BF16;
    Tensor input = trial_random(trial, "input", dtype, 1, sizes->width, -9, 9);
    Tensor wide = trial_tensor(trial, "wide", DTYPE_F32, 1, sizes->width, NULL);
    Tensor narrow = trial_tensor(trial, "narrow", dtype, 1, sizes->width, NULL);
    RUN(trial, cast, (&(Cast){wide, input}));
    RUN(trial, cast, (&(Cast){narrow, wide}));
}

void exercise_dropout(Trial *trial, const Sizes *sizes) {
    ApplyDropout op = {{random_values(trial, "input", tokens_of(sizes), sizes->width, 1)}};
    op.input.gradient = random_values(trial, "input gradient", tokens_of(sizes), sizes->width, 1);
    op.output = OUTPUT(trial, "output", tokens_of(sizes), sizes->width);
    op.dropout = dropout_of(trial, sizes, 9);
    op.first_column = sizes->extra;
    RUN(trial, dropout_forward, &op);
    RUN(trial, dropout_backward, &op);
}

void exercise_accumulate(Trial *trial, const Sizes *sizes) {
    Accumulate op = {trial_random(trial, "total", DTYPE_F32, 1, sizes->width, -1, 1)};
    op.addend = trial_random(trial, "addend", DTYPE_F32, 1, sizes->width, -1, 1);
    RUN(trial, accumulate, &op);
}

// `range` is the loss scale, and an infinite one makes the gradient overflow.
void exercise_update(Trial *trial, const Sizes *sizes) {
    int64_t count = sizes->width;
    bool overflows = isinf(sizes->range);
    double loss_scale = overflows ? 1 : sizes->range;
    Update op = {.beta1 = 0.6f,
                 .beta2 = 0.8f,
                 .epsilon = 0.01f,
                 .clip = sizes->extra,
                 .rule = sizes->rule,
                 .learning_rate_scale = sizes->scale};
    *(sizes->bare ? &op.l2_decay : &op.decoupled_decay) = 0.3f;
    op.weights = trial_random(trial, "weights", DTYPE_F32, 1, count, -1, 1);
    op.gradient = trial_random(trial, "gradient", DTYPE_F32, 1, count, -loss_scale, loss_scale);
    if (!sizes->parameterless)
        op.first_moment = trial_random(trial, "first moment", DTYPE_F32, 1, count, -1, 1);
    if (op.rule == UPDATE_ADAM)
        op.second_moment = trial_random(trial, "second moment", DTYPE_F32, 1, count, 0.1, 1);
    if (trial->precision != DTYPE_F32)
        op.working_copy = unwritten(trial, "working copy", 1, count);
    op.step = trial_tensor(trial, "step", DTYPE_F32, 1, 4, (double[]){0.5, 1.2, 2, 1 / loss_scale});
    Tensor *runs[] = {&op.weights, &op.gradient, &op.first_moment, &op.second_moment,
                      &op.working_copy};
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        if (tensor_present(*runs[i]))
            *runs[i] = tensor_view(*runs[i], sizes->first, 1, count - sizes->first);
    op.gradient_squares = scalar(trial, "squares", DTYPE_F64, overflows ? INFINITY : 3);
    RUN(trial, sum_squares, (&(SumSquares){op.gradient, op.gradient_squares}));
    RUN(trial, update, &op);
}
