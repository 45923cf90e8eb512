// The operations that are made of library calls. The others are kernels through and through.
#include "backend/cuda/operations.h"

#include "backend/cuda/fp8.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/resize.h"
#include "backend/cuda/matmul.h"
#include "backend/cuda/packed_weight.h"
#include "backend/cuda/padded_weight.h"
#include "backend/gpu_workspace.h"

// Through scratch with padded rows, as for generation's logits.
static void padded_linear_forward(Backend *backend, const Linear *linear) {
    Variable values = {linear->weight.value};
    Tensor padded = linear->output.value;
    padded.columns = padded_weight_outputs(values.value);
    int64_t bytes = round_up(tensor_bytes(padded), BACKEND_ALIGNMENT);
    padded.address = backend_scratch(backend, bytes + padded_weight_bytes(values));
    PaddedWeight weight =
        padded_weight_create(backend, values, linear->bias.value, padded.address + bytes);
    padded_weight_forward(backend, &weight, linear->input.value, padded);
    cuda_resize(backend, linear->output.value, padded);
}

static bool is_packed(const Linear *linear) {
    return linear->weight.value.dtype != linear->input.value.dtype;
}

void cuda_linear_forward(Backend *backend, const Linear *linear) {
    if (cuda_fp8_forward(backend, linear))
        return;
    if (is_packed(linear))
        packed_weight_forward(backend, linear);
    else if (!tensor_present(linear->output.gradient) && !linear->accumulates &&
             padded_weight_bytes(linear->weight) > 0)
        padded_linear_forward(backend, linear);
    else
        cuda_multiply(cuda_of(backend),
                      &(Matmul){as_is(linear->output.value), as_is(linear->input.value),
                                transposed(as_is(linear->weight.value)), linear->bias.value,
                                linear->accumulates});
}

void cuda_linear_backward(Backend *backend, const Linear *linear) {
    Linear rest = cuda_fp8_backward(backend, linear);
    Variable input = rest.input, weight = rest.weight;
    Factor gradient = as_is(linear->output.gradient);
    if (tensor_present(input.gradient) && is_packed(linear))
        packed_weight_backward(backend, linear);
    else if (tensor_present(input.gradient))
        cuda_multiply(cuda_of(backend),
                      &(Matmul){as_is(input.gradient), gradient, as_is(weight.value),
                                .accumulate = linear->accumulates});
    if (tensor_present(weight.gradient))
        cuda_multiply(cuda_of(backend), &(Matmul){as_is(weight.gradient), transposed(gradient),
                                                  as_is(input.value), .accumulate = true});
    if (tensor_present(linear->bias.gradient))
        cuda_bias_backward(backend, linear->output.gradient, linear->bias.gradient);
}

// What output_loss keeps in scratch. Each serves one piece at a time.
typedef struct {
    Tensor summaries, bias_sums;
    Tensor logits;  // with padded rows
    Tensor padding; // of the weight, for all of the pieces
} LossScratch;

static LossScratch place_loss_scratch(Backend *backend, const OutputLoss *loss, int64_t piece) {
    Tensor input = loss->input.value;
    int64_t stride = padded_weight_outputs(loss->weight.value);
    LossScratch scratch = {{0, DTYPE_F32, loss->split.ranks, 2 * piece},
                           .logits = {0, input.dtype, piece, stride},
                           .padding = {0, DTYPE_U8, 1, padded_weight_bytes(loss->weight)}};
    if (tensor_present(loss->bias.gradient))
        scratch.bias_sums = cuda_band_sums(scratch.logits);
    Tensor *parts[] = {&scratch.summaries, &scratch.bias_sums, &scratch.logits, &scratch.padding};
    int64_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        parts[i]->address = bytes;
        bytes += round_up(tensor_bytes(*parts[i]), BACKEND_ALIGNMENT);
    }
    uintptr_t start = backend_scratch(backend, bytes);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i]->address += start;
    return scratch;
}

static void piece_loss(Backend *backend, const OutputLoss *loss, const LossScratch *scratch,
                       const PaddedWeight *weight, int64_t first, int64_t count) {
    bool with_gradients = tensor_present(loss->input.gradient);
    Tensor weights = loss->loss_weights.rows > 1 ? tensor_rows(loss->loss_weights, first, count)
                                                 : loss->loss_weights;
    Tensor padded = tensor_rows(scratch->logits, 0, count);
    Variable rows = {tensor_rows(loss->input.value, first, count),
                     tensor_rows(loss->input.gradient, first, count)};
    padded_weight_forward(backend, weight, rows.value, padded);
    cuda_cross_entropy(
        backend, &(CrossEntropy){
                     .logits = tensor_view(padded, 0, count, loss->weight.value.rows),
                     .row_stride = padded.columns,
                     .labels = tensor_rows(loss->labels, first, count),
                     .loss_weights = with_gradients ? weights : (Tensor){0},
                     .losses = tensor_rows(loss->losses, first, count),
                     .split = loss->split,
                     .summaries = tensor_view(scratch->summaries, 0, loss->split.ranks, 2 * count),
                     .z_loss = loss->z_loss,
                     .softcap = loss->softcap,
                 });
    if (!with_gradients)
        return;
    padded_weight_backward(backend, weight, rows, padded);
    if (tensor_present(loss->bias.gradient))
        cuda_sum_rows(backend, padded,
                      tensor_rows(scratch->bias_sums, 0, cuda_band_sums(padded).rows),
                      loss->bias.gradient);
}

void cuda_output_loss(Backend *backend, const OutputLoss *loss) {
    // Ranks that share the vocabulary must cut the tokens alike, though their shares may differ.
    int64_t tokens = loss->input.value.rows, ranks = loss->split.ranks;
    int64_t piece = gpu_loss_piece_tokens(
        tokens, ranks > 1 ? divide_up(loss->split.vocabulary, ranks) : loss->weight.value.rows);
    LossScratch scratch = place_loss_scratch(backend, loss, piece);
    PaddedWeight weight =
        padded_weight_create(backend, loss->weight, loss->bias.value, scratch.padding.address);
    for (int64_t first = 0; first < tokens; first += piece)
        piece_loss(backend, loss, &scratch, &weight, first, min_i64(piece, tokens - first));
}

#define TABLE_ENTRY(name, Description) .name = cuda_##name,

const Operations cuda_operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};
