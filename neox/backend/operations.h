// The operations that a model is made of. Each is described by one struct, for both directions.
//
// Forward reads and writes values. Backward reads what forward left and its output's gradient; it
// overwrites the gradients of activations, and adds to those of parameters, which are always fp32.
// Other tensors are in the working precision unless a comment says otherwise. `tokens` is
// samples * sequence_length. Whatever changes from step to step is a tensor, never a plain field,
// so that a device can record a step once and replay it.
//
// Results depend on the operands alone: not on the number of threads, nor on their timing.
#ifndef NEOX_BACKEND_OPERATIONS_H
#define NEOX_BACKEND_OPERATIONS_H

#include "backend/tensor.h"

// Element `column` of row `row` is dropped where
//   random_bits(random_at(key, first_token + first_row + row), column) <
//   random_threshold(probability)
// and the rest are divided by 1 - probability. With probability 0 the other fields are unused.
typedef struct {
    float probability;
    uint64_t key;
    Tensor first_token; // one i64: how many tokens of the run come before this micro-batch
    int64_t first_row;  // where the operation's rows begin within the micro-batch
} Dropout;

// output[token] = words[ids[token] - first_id] + positions[token % sequence_length]
// An id that `words` has no row for adds nothing.
typedef struct {
    Tensor ids;         // i32 [tokens, 1]
    Variable words;     // [vocabulary, hidden]
    Variable positions; // [sequence_length or more, hidden]; optional
    Variable output;    // [tokens, hidden]
    int64_t sequence_length, first_id;
} Embedding;

// A layer's contribution to the residual stream.
typedef struct {
    Variable input; // [tokens, hidden]
    Dropout dropout;
} Branch;

typedef struct {
    Variable gain, bias; // [1, hidden]
    Variable output;     // [tokens, hidden]
} Norm;

enum {
    ADD_NORM_WAYS = 2 // the parallel block has two branches, and two norms of one input
};

// sum = residual + the branches after dropout; each norm's output = LayerNorm(sum) * gain + bias.
// The residual and any branch or norm may be left out, and `residual` may be `sum` itself.
//
// Backward adds the norms' share to sum.gradient, which is then the residual's gradient too, and
// writes each branch's gradient. A branch without dropout may use sum.gradient as its own.
typedef struct {
    Tensor residual; // [tokens, hidden]
    Branch branches[ADD_NORM_WAYS];
    Variable sum; // [tokens, hidden]
    Norm norms[ADD_NORM_WAYS];
    Tensor statistics; // f32 [tokens, 2]: the mean, and 1 / sqrt(variance + epsilon)
    float epsilon;
} AddNorm;

// output = input * transpose(weight) + bias
typedef struct {
    Variable input;  // [tokens, in]
    Variable weight; // [out, in]
    Variable bias;   // [1, out]; optional
    Variable output; // [tokens, out]
} Linear;

typedef enum {
    NONLINEARITY_GELU,
    NONLINEARITY_GELU_TANH,
} Nonlinearity;

// output = function(input + bias). The two gradients may be one tensor.
typedef struct {
    Nonlinearity function;
    Variable input;  // [tokens, width]
    Variable bias;   // [1, width]; optional
    Variable output; // [tokens, width]
} BiasActivation;

// Queries, keys and values, packed by head: [tokens, heads * 3 * head_size].
typedef struct {
    Variable packed;
    int64_t heads, head_size, sequence_length;
} Heads;

// Turns channels j and j + pairs of each query and key through the position's angle j, in place.
typedef struct {
    Heads qkv;
    Tensor table; // f32 [sequence_length, 2 * pairs]: the cosines, then the sines
} Rotary;

// output = dropout(softmax(causal(query . key / sqrt(head_size)))) * value, within each sample.
// Head `h` drops with the key random_at(dropout.key, first_head + h); a row is a query, a column a
// key position.
typedef struct {
    Heads qkv;
    Variable output;    // [tokens, heads * head_size]
    Tensor log_sum_exp; // f32 [samples * heads, sequence_length]
    Dropout dropout;
    int64_t first_head;
} Attention;

// How several ranks share an output layer; {0} if one has all of it. For each piece of the tokens,
// a rank sums up its own logits as a log-sum-exp and the label's logit, or 0 if it does not have
// the label.
typedef struct {
    int64_t vocabulary, first_id; // the whole, and where this rank's rows begin
    int rank, ranks;
    // Fills in the other ranks' rows of `summaries`, f32 [ranks, 2 * the piece's tokens].
    void (*gather)(const void *context, Tensor summaries);
    const void *context;
} VocabularySplit;

// The output layer and the cross-entropy, in pieces, so that the whole logits never exist. Where
// input.gradient is present, this is also the backward pass of loss_weight * the summed loss.
typedef struct {
    Variable input;     // [tokens, hidden]
    Variable weight;    // [vocabulary, hidden]
    Tensor labels;      // i32 [tokens, 1]; a negative one is masked
    Tensor loss_weight; // one f32
    Tensor loss_sum;    // one f64, which is added to
    VocabularySplit split;
} OutputLoss;

// total += addend, both f32
typedef struct {
    Tensor total, addend;
} Accumulate;

typedef struct {
    Tensor input; // f32
    Tensor total; // one f64, which is added to
} SumSquares;

typedef struct {
    float learning_rate;
    float first_correction, second_correction; // 1 / (1 - beta^updates)
    float gradient_scale;                      // undoes the loss scale
} AdamStep;

// Clips, updates, and clears the gradient. If its norm is not finite, it is only cleared.
typedef struct {
    Tensor weights, gradient, first_moment, second_moment; // f32
    Tensor working_copy;     // optional: receives the new weights in its own precision
    Tensor step;             // an AdamStep, as f32
    Tensor gradient_squares; // one f64: the whole model's, before gradient_scale
    float beta1, beta2, epsilon;
    float clip;            // the largest norm allowed, or 0 for any
    float decoupled_decay; // AdamW's
    float l2_decay;        // plain Adam's, which joins the gradient
} Adam;

#define BACKEND_OPERATIONS(OPERATION)                                                              \
    OPERATION(embedding_forward, Embedding)                                                        \
    OPERATION(embedding_backward, Embedding)                                                       \
    OPERATION(add_norm_forward, AddNorm)                                                           \
    OPERATION(add_norm_backward, AddNorm)                                                          \
    OPERATION(linear_forward, Linear)                                                              \
    OPERATION(linear_backward, Linear)                                                             \
    OPERATION(bias_activation_forward, BiasActivation)                                             \
    OPERATION(bias_activation_backward, BiasActivation)                                            \
    OPERATION(rotary_forward, Rotary)                                                              \
    OPERATION(rotary_backward, Rotary)                                                             \
    OPERATION(attention_forward, Attention)                                                        \
    OPERATION(attention_backward, Attention)                                                       \
    OPERATION(output_loss, OutputLoss)                                                             \
    OPERATION(accumulate, Accumulate)                                                              \
    OPERATION(sum_squares, SumSquares)                                                             \
    OPERATION(adam, Adam)

typedef struct Backend Backend;

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a type
#define OPERATION_FIELD(name, Description) void (*name)(Backend *, const Description *);
    BACKEND_OPERATIONS(OPERATION_FIELD)
#undef OPERATION_FIELD
} Operations;

#endif
