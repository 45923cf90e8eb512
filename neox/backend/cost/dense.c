#include <assert.h>
#include <math.h>

#include "backend/cost/count.h"
#include "backend/flops.h"
#include "backend/gpu_workspace.h"

static double linear_flops(Tensor input, Tensor weight) {
    return (double)input.rows * matmul_flops(weight.columns, weight.rows);
}

// Any of a linear layer's three.
static void matmul(Backend *backend, const Linear *linear, bool in_fp8) {
    Tensor input = linear->input.value, weight = linear->weight.value;
    count(backend, linear_flops(input, weight),
          (bytes(input) + bytes(weight)) / (1 + in_fp8) + bytes(linear->output.value));
    work_of(backend)->fp8_flops += in_fp8 ? linear_flops(input, weight) : 0;
    if (weight.dtype == input.dtype)
        return;
    Tensor unpacked = {0, input.dtype, weight.rows, weight.columns};
    count(backend, 0, 2 * bytes(unpacked));
    unpacked.rows = gpu_unpacked_tile_length(weight.rows, weight.columns);
    claim_scratch(backend, bytes(unpacked));
}

// A factor is read once for its amax, and once more to be rounded.
static void read_for_fp8(Backend *backend, Tensor factor) {
    count(backend, 0, bytes(factor));
    count(backend, 0, bytes(factor));
}

static void write_fp8(Backend *backend, int64_t size) {
    work_of(backend)->memory_bytes += (double)size;
    claim_scratch(backend, (double)size);
}

void cost_linear_forward(Backend *backend, const Linear *linear) {
    bool in_fp8 = fp8_suits(linear);
    if (in_fp8) {
        read_for_fp8(backend, linear->input.value);
        read_for_fp8(backend, linear->weight.value);
        write_fp8(backend, gpu_fp8_forward_bytes(linear));
    }
    matmul(backend, linear, in_fp8);
}

void cost_linear_backward(Backend *backend, const Linear *linear) {
    bool in_fp8 = fp8_suits(linear), weight_in_fp8 = in_fp8 && fp8_makes_weight_gradient(linear);
    if (in_fp8) {
        read_for_fp8(backend, linear->output.gradient);
        write_fp8(backend, gpu_fp8_backward_bytes(linear));
    }
    if (in_fp8 && tensor_present(linear->input.gradient))
        read_for_fp8(backend, linear->weight.value);
    if (weight_in_fp8)
        read_for_fp8(backend, linear->input.value);
    if (tensor_present(linear->input.gradient))
        matmul(backend, linear, in_fp8);
    if (tensor_present(linear->weight.gradient))
        matmul(backend, linear, weight_in_fp8);
    work_of(backend)->memory_bytes += 2 * bytes(linear->weight.gradient);
}

void cost_attention_forward(Backend *backend, const Attention *attention) {
    Tensor output = attention->output.value;
    double flops =
        attention_flops(output.columns, attention->qkv.sequence_length, attention->mask.window);
    count(backend, (double)output.rows * flops, bytes(attention->qkv.packed.value) + bytes(output));
}

// Five matmuls to the forward pass's two. To add in a fixed order, cuDNN keeps the scores.
void cost_attention_backward(Backend *backend, const Attention *attention) {
    double before = work_of(backend)->flops;
    cost_attention_forward(backend, attention);
    count(backend, 1.5 * (work_of(backend)->flops - before), bytes(attention->qkv.packed.value));
    double scores = (double)tensor_elements(attention->log_sum_exp) *
                    (double)attention->qkv.sequence_length *
                    (double)dtype_size(attention->output.value.dtype);
    claim_scratch(backend, fmin(scores, GPU_MAX_ATTENTION_BYTES));
}

void cost_cached_attention(Backend *backend, const CachedAttention *attention) {
    (void)backend, (void)attention;
    assert(false && "only training is planned");
}

void cost_output_loss(Backend *backend, const OutputLoss *loss) {
    Tensor input = loss->input.value, weight = loss->weight.value;
    double logits = (double)input.rows * (double)weight.rows;
    int64_t piece = gpu_loss_piece_tokens(input.rows, weight.rows);
    double width = (double)dtype_size(input.dtype), pieces = (double)divide_up(input.rows, piece);
    double matmuls =
        1 + tensor_present(loss->input.gradient) * (1 + tensor_present(loss->weight.gradient));
    count(backend, matmuls * linear_flops(input, weight),
          matmuls * (2 * logits * width + pieces * bytes(weight)) +
              2 * pieces * bytes(loss->weight.gradient));
    claim_scratch(backend, (double)piece * (double)weight.rows * width);
}

// The rest are bound by memory: each passes so many times over a tensor's worth of it.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and a type
#define STREAMS(name, Description, tensor, passes)                                                 \
    void cost_##name(Backend *backend, const Description *operation) {                             \
        count(backend, 0, (passes)*bytes(operation->tensor));                                      \
    }
// NOLINTEND(bugprone-macro-parentheses)

STREAMS(embedding_forward, Embedding, output.value, 2)
STREAMS(embedding_backward, Embedding, output.gradient, 3)
STREAMS(add_norm_forward, AddNorm, sum.value, 4)
STREAMS(add_norm_backward, AddNorm, sum.value, 5)
STREAMS(bias_activation_forward, BiasActivation, input.value, 2)
STREAMS(bias_activation_backward, BiasActivation, input.value, 3)
STREAMS(head_norm_forward, HeadNorm, output, 2)
STREAMS(head_norm_backward, HeadNorm, output, 3)
STREAMS(rotary_forward, Rotary, qkv.packed.value, 1)
STREAMS(rotary_backward, Rotary, qkv.packed.value, 1)
STREAMS(dropout_forward, ApplyDropout, input.value, 2)
STREAMS(dropout_backward, ApplyDropout, input.value, 3)
STREAMS(output_score, OutputScore, input.value, 1)
STREAMS(preference_loss, PreferenceLoss, values, 2)
STREAMS(cast, Cast, input, 2)
STREAMS(sum, Sum, input, 1)
STREAMS(accumulate, Accumulate, total, 3)
STREAMS(sum_squares, SumSquares, input, 1)
STREAMS(update, Update, weights, 8)
