// `width` is the channels, `count` the taps or the states, and `extra` the columns that other
// operations own. A case that is forward_only is a pass of generation, over `length` tokens.
#include <stdlib.h>

#include "backend/conformance/operands.h"
#include "base/memory.h"

enum {
    SLOTS = 4 // of which a pass leaves one alone
};

static Tensor integers(Trial *trial, const char *name, const Sizes *sizes,
                       int64_t value_at(int64_t row, int64_t length)) {
    double *values = memory_new(tokens_of(sizes), sizeof *values);
    for (int64_t row = 0; row < tokens_of(sizes); row++)
        values[row] = (double)value_at(row, sizes->length);
    Tensor tensor = trial_tensor(trial, name, DTYPE_I32, tokens_of(sizes), 1, values);
    free(values);
    return tensor;
}

// Documents of one token and of two, and one that begins with a chunk.
static int64_t document_start(int64_t row, int64_t length) {
    static const int64_t starts[] = {SCAN_CHUNK + 9, SCAN_CHUNK, 8, 6, 5};
    for (size_t i = row / length % 2; i < COUNT_OF(starts); i++)
        if (starts[i] <= row % length)
            return starts[i];
    return 0;
}

// One token that continues a sequence, three that start one, many that continue one, and padding.
static int64_t slot_at(int64_t row, int64_t length) {
    return row == 0 ? 3 : row < 4 ? 0 : row < length - 2 ? 2 : -1;
}

static int64_t position_at(int64_t row, int64_t length) {
    return row == 0 ? 21 : row < 4 ? row - 1 : row < length - 2 ? row - 2 : 0;
}

static TokenOrder order_of(Trial *trial, const Sizes *sizes) {
    TokenOrder order = {.sequence_length = sizes->length};
    if (sizes->documents)
        order.document_starts = integers(trial, "document starts", sizes, document_start);
    if (sizes->forward_only) {
        order.slots = integers(trial, "slots", sizes, slot_at);
        order.positions = integers(trial, "positions", sizes, position_at);
    }
    return order;
}

static void exercise_convolution(Trial *trial, const Sizes *sizes) {
    int64_t tokens = tokens_of(sizes), channels = sizes->width, taps = sizes->count;
    CausalConvolution op = {.order = order_of(trial, sizes)};
    op.input = INPUT(trial, "input", tokens, channels + sizes->extra, sizes->range);
    op.weight = PARAMETER(trial, "weight", channels, taps);
    if (!sizes->bare)
        op.bias = PARAMETER(trial, "bias", 1, channels);
    op.output = OUTPUT(trial, "output", tokens, channels);
    if (sizes->forward_only)
        op.cache = random_values(trial, "cache", SLOTS * taps, channels, 1);
    RUN(trial, causal_convolution_forward, &op);
    if (!sizes->forward_only)
        RUN(trial, causal_convolution_backward, &op);
}

// A slot that starts afresh may hold anything.
static Tensor cached_states(Trial *trial, int64_t states, int64_t channels) {
    double *values = memory_new(SLOTS * states * channels, sizeof *values);
    for (int64_t i = 0; i < SLOTS * states * channels; i++)
        values[i] = i < states * channels ? __builtin_nan("") : (double)(i % 13 - 6) / 8;
    Tensor cache = trial_tensor(trial, "cache", DTYPE_F32, SLOTS * states, channels, values);
    free(values);
    return cache;
}

static void exercise_scan(Trial *trial, const Sizes *sizes) {
    int64_t tokens = tokens_of(sizes), channels = sizes->width, states = sizes->count;
    SelectiveScan op = {.order = order_of(trial, sizes)};
    op.input = INPUT(trial, "input", tokens, channels, 1);
    op.step = INPUT(trial, "step", tokens, channels, sizes->range);
    op.gate = INPUT(trial, "gate", tokens, sizes->extra + channels, sizes->range);
    op.selection = INPUT(trial, "selection", tokens, sizes->extra + 2 * states, 1);
    op.log_rates = PARAMETER(trial, "log rates", channels, states);
    op.skip = PARAMETER(trial, "skip", 1, channels);
    // Small steps, so that a state lasts for more than a chunk.
    op.step_bias.value = trial_random(trial, "step bias", trial->precision, 1, channels, -5, 0);
    if (!sizes->frozen)
        op.step_bias.gradient =
            trial_random(trial, "step bias gradient", DTYPE_F32, 1, channels, -1, 1);
    op.output = OUTPUT(trial, "output", tokens, channels);
    if (sizes->in_place)
        op.input.gradient = op.output.gradient;
    int64_t chunks = sizes->samples * divide_up(sizes->length, SCAN_CHUNK);
    if (sizes->forward_only)
        op.cache = cached_states(trial, states, channels);
    else
        op.checkpoints =
            trial_tensor(trial, "checkpoints", DTYPE_F32, chunks * states, channels, NULL);
    RUN(trial, selective_scan_forward, &op);
    if (!sizes->forward_only)
        RUN(trial, selective_scan_backward, &op);
}

// clang-format off
const ConformanceCase mamba_cases[] = {
    {"causal convolution", exercise_convolution, 2, 64, .width = 32, .count = 4, .extra = 32},
    {"causal convolution, ragged, documents", exercise_convolution, 2, 45, .width = 19, .count = 5,
     .extra = 3, .documents = true, .range = 8},
    {"causal convolution, one tap, frozen", exercise_convolution, 1, 7, .width = 131, .count = 1,
     .bare = true, .frozen = true},
    {"causal convolution, more taps than tokens", exercise_convolution, 3, 11, .width = 5,
     .count = CONVOLUTION_MAX_TAPS},
    {"causal convolution, cached", exercise_convolution, 1, 17, .width = 21, .count = 4, .extra = 21,
     .forward_only = true},
    {"selective scan", exercise_scan, 1, 96, .width = 64, .count = 16, .extra = 64, .in_place = true},
    {"selective scan, ragged, documents", exercise_scan, 2, 45, .width = 75, .count = 7, .extra = 3,
     .documents = true},
    {"selective scan, large inputs, frozen", exercise_scan, 2, 5, .width = 9, .count = 1,
     .range = 100, .frozen = true},
    {"selective scan, many samples", exercise_scan, 16, 2, .width = 75, .count = 2},
    {"selective scan, most samples", exercise_scan, 48, 2, .width = 75, .count = 2},
    {"selective scan, most states", exercise_scan, 1, 34, .width = 3, .count = SCAN_MAX_STATES},
    {"selective scan, cached", exercise_scan, 1, 43, .width = 70, .count = 6, .extra = 2,
     .forward_only = true},
    {0},
};
// clang-format on
