// What the .cu files of this folder offer to C. Each function queues kernels; in a dry run, none.
//
// No kernel adds floats atomically. Where blocks contribute to one sum, each writes a partial sum
// and a second kernel adds those in order, so that a run repeats bit for bit.
#ifndef NEOX_BACKEND_CUDA_KERNELS_KERNELS_H
#define NEOX_BACKEND_CUDA_KERNELS_KERNELS_H

#include "backend/cuda/device.h"

#ifdef __cplusplus
extern "C" {
#endif

// Every operation of backend/operations.h. Those that call a library are defined outside this
// folder: in operations.c, muon.c and cudnn/.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a type
#define DECLARE_CUDA(name, Description) void cuda_##name(Backend *, const Description *);
BACKEND_OPERATIONS(DECLARE_CUDA)

// Attention without cuDNN.
void cuda_tiled_attention_forward(Backend *backend, const Attention *operation);
void cuda_tiled_attention_backward(Backend *backend, const Attention *operation);
void cuda_attend_to_cache(Backend *backend, const CachedAttention *operation);

// Fills `tile` from a packed weight, as in Linear. For NF4 its columns are whole blocks.
void cuda_unpack(Backend *backend, Tensor tile, Tensor weight, int64_t first_row,
                 int64_t first_column);

// matrix[rows, width] += bias[1, width], where the rows begin row_stride elements apart
void cuda_add_bias(Backend *backend, Tensor matrix, int64_t row_stride, Tensor bias);

// bias_gradient[1, width], in f32, += the sum of the rows of gradient[rows, width]. Uses scratch.
void cuda_bias_backward(Backend *backend, Tensor gradient, Tensor bias_gradient);

// The same without scratch, and `gradient` may have further columns, which are ignored. The caller
// finds memory for the partial sums, whose shape comes from cuda_band_sums.
void cuda_sum_rows(Backend *backend, Tensor gradient, Tensor partial_sums, Tensor bias_gradient);
Tensor cuda_band_sums(Tensor gradient);

// total, of `width` elements, += the sum of the rows of partial_sums[rows, width or more], both
// f32. Nothing, if `total` is left out.
void cuda_add_column_sums(Backend *backend, Tensor partial_sums, Tensor total);

typedef struct {
    Tensor logits;      // [tokens, vocabulary]; becomes its own gradient if there are loss_weights
    int64_t row_stride; // a multiple of 8; what lies past the vocabulary does not count
    Tensor labels, loss_weights; // as in OutputLoss
    Tensor losses;               // f32 [tokens, 1]
    VocabularySplit split;
    Tensor summaries; // with a split, where they go
    float z_loss, softcap;
} CrossEntropy;

void cuda_cross_entropy(Backend *backend, const CrossEntropy *operation);

#ifdef __cplusplus
}
#endif

#endif
