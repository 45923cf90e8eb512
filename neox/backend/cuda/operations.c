// The operations that are made of library calls. The others are kernels through and through.
#include "backend/cuda/operations.h"

#include "backend/cuda/cudnn_attention.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/products.h"

static void linear_forward(Backend *backend, const Linear *linear) {
    cuda_multiply(cuda_of(backend),
                  &(MatrixProduct){as_is(linear->output.value), as_is(linear->input.value),
                                   transposed(as_is(linear->weight.value)), linear->bias.value});
}

static void products_backward(Backend *backend, Variable input, Variable weight, Factor gradient) {
    cuda_multiply(cuda_of(backend),
                  &(MatrixProduct){as_is(input.gradient), gradient, as_is(weight.value)});
    cuda_multiply(cuda_of(backend), &(MatrixProduct){as_is(weight.gradient), transposed(gradient),
                                                     as_is(input.value), .accumulate = true});
}

static void linear_backward(Backend *backend, const Linear *linear) {
    products_backward(backend, linear->input, linear->weight, as_is(linear->output.gradient));
    if (tensor_present(linear->bias.gradient))
        cuda_bias_backward(backend, linear->output.gradient, linear->bias.gradient);
}

// As few pieces as keep the logits within a budget, but at least two. Pieces begin at multiples of
// 128 tokens, which keeps them aligned and suits the library's tiles.
static int64_t piece_tokens(int64_t tokens, int64_t vocabulary) {
    const int64_t most_logits = 1 << 28;
    int64_t pieces = max_i64(2, divide_up(tokens * vocabulary, most_logits));
    return min_i64(tokens, round_up(divide_up(tokens, pieces), 128));
}

static void output_loss(Backend *backend, const OutputLoss *loss) {
    Tensor input = loss->input.value;
    int64_t vocabulary = loss->weight.value.rows, stride = round_up(vocabulary, LOGIT_ALIGNMENT);
    // Ranks that share the vocabulary must cut the tokens alike, though their shares may differ.
    int ranks = loss->split.ranks;
    int64_t piece =
        piece_tokens(input.rows, ranks > 1 ? divide_up(loss->split.vocabulary, ranks) : vocabulary);
    int64_t small_bytes =
        round_up((input.rows + 2 * ranks * piece) * sizeof(float), BACKEND_ALIGNMENT);
    uintptr_t scratch =
        backend_scratch(backend, small_bytes + piece * stride * dtype_size(input.dtype));
    Tensor summaries = {scratch, DTYPE_F32, ranks, 2 * piece};
    Tensor losses = tensor_view(summaries, tensor_elements(summaries), input.rows, 1);
    bool with_gradients = tensor_present(loss->input.gradient);

    for (int64_t first = 0; first < input.rows; first += piece) {
        int64_t count = min_i64(piece, input.rows - first);
        Factor logits = {{scratch + small_bytes, input.dtype, count, vocabulary}, stride};
        Variable rows = {tensor_rows(input, first, count),
                         tensor_rows(loss->input.gradient, first, count)};
        cuda_multiply(cuda_of(backend), &(MatrixProduct){logits, as_is(rows.value),
                                                         transposed(as_is(loss->weight.value))});
        cuda_cross_entropy(backend, &(CrossEntropy){
                                        logits.tensor,
                                        stride,
                                        tensor_rows(loss->labels, first, count),
                                        with_gradients ? loss->loss_weight : (Tensor){0},
                                        tensor_rows(losses, first, count),
                                        loss->split,
                                        tensor_view(summaries, 0, ranks, 2 * count),
                                    });
        if (with_gradients)
            products_backward(backend, rows, loss->weight, logits);
    }
    cuda_add_up(backend, losses, loss->loss_sum);
}

const Operations cuda_operations = {
    .embedding_forward = cuda_embedding_forward,
    .embedding_backward = cuda_embedding_backward,
    .add_norm_forward = cuda_add_norm_forward,
    .add_norm_backward = cuda_add_norm_backward,
    .linear_forward = linear_forward,
    .linear_backward = linear_backward,
    .bias_activation_forward = cuda_bias_activation_forward,
    .bias_activation_backward = cuda_bias_activation_backward,
    .rotary_forward = cuda_rotary_forward,
    .rotary_backward = cuda_rotary_backward,
    .attention_forward = cuda_attention_forward,
    .attention_backward = cuda_attention_backward,
    .cached_attention = cuda_cached_attention,
    .output_loss = output_loss,
    .accumulate = cuda_accumulate,
    .sum_squares = cuda_sum_squares,
    .update = cuda_update,
};
