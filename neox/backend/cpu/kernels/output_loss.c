// The output layer and the cross-entropy, forward and backward, for a piece of the tokens at a
// time. Logits are laid out [vocabulary, tokens], with a token to each vector lane.
//
// A token's logits are exponentiated against one shift, so the softmax is those exponentials times
// a scale that can be applied last. A first sweep makes them a tile at a time, and multiplies each
// tile into the input's gradient while it is in cache. Once the scales are known, a second sweep
// makes the weight's gradient. The labels' terms are kept apart, and added exactly.
//
// The usual shift, the largest logit, would take a sweep of its own. Any value near it will do, so
// one logit is the guess, and the first sweep is repeated in the rare case that this was far out.
#include <math.h>

#include "backend/cpu/kernels/matmul/large_matmul.h"
#include "backend/softcap.h"

enum {
    PIECE = 256,            // tokens: enough to pay for streaming the weights and their gradient
    STRIDE = PIECE + LINE,  // between rows of logits; a power of two would crowd a few cache sets
    TILE = 4 * LARGE_STRIP, // rows of the vocabulary, at most
    MAX_SLABS = 64, // a slab is a task's run of tiles, with its own sum for the input's gradient
    TOKENS_PER_TASK = 4,
    MAX_MISS = 40, // of a shift from the peak; e^40 and its inverse leave room for what they scale
};

// A span is the rows of one matmul and the columns of another, and no shorter one suits both units.
_Static_assert(PIECE <= +LARGE_COLUMNS, "oneDNN must get a piece's tokens whole");

// For each token of a piece.
typedef struct {
    float shifts[PIECE], totals[PIECE], scales[PIECE];
    float label_exponentials[PIECE], label_gradients[PIECE];
    float slab_peaks[MAX_SLABS][PIECE], slab_totals[MAX_SLABS][PIECE];
    atomic_bool missed;
} Softmax;

typedef struct {
    const OutputLoss *operation;
    Bf16Matmuls *bf16;
    int64_t vocabulary, hidden, slabs;
    int64_t span;  // of tokens, for a task of the first sweep: fewer if there are many threads
    int64_t bands; // of the vocabulary, for the second sweep
    bool with_gradients;
    int ranks;
    Range tokens;

    Scratch scratch;
    Softmax *softmax;
    float *summaries;       // as in VocabularySplit
    float *packed_input;    // for the logits, span after span
    float *scaled_input;    // [PIECE, hidden]
    float *exponentials;    // [vocabulary, STRIDE]: times the cap's slope, and 0 at the label
    float *input_gradients; // [slabs, PIECE, hidden], not yet scaled
} Piece;

static int32_t label_of(const Piece *piece, int64_t token) {
    return ((const int32_t *)piece->operation->labels.address)[piece->tokens.first + token];
}

// Its row of this rank's weight, if that is among `ids`, or -1. A masked label never is.
static int64_t label_among(const Piece *piece, int64_t token, Range ids) {
    int64_t id = label_of(piece, token) - piece->operation->split.first_id;
    return id >= ids.first && id < ids.end ? id : -1;
}

static const float *input_of(const Piece *piece, int64_t token) {
    return row_of(piece->operation->input.value, piece->tokens.first + token);
}

// A token's log-sum-exp and its label's logit, as one rank sees them.
static float *summary_of(const Piece *piece, int rank, int64_t token) {
    return piece->summaries + 2 * (rank * piece->tokens.count + token);
}

static float *own_summary(const Piece *piece, int64_t token) {
    return summary_of(piece, piece->operation->split.rank, token);
}

static Matrix exponentials_from(const Piece *piece, int64_t id) {
    return row_major(piece->exponentials + id * STRIDE, STRIDE);
}

static float *input_gradient_of(const Piece *piece, int64_t slab, int64_t token) {
    return piece->input_gradients + (slab * PIECE + token) * piece->hidden;
}

static float *packed_input_of(const Piece *piece, Range tokens) {
    return piece->packed_input + prepacked_floats(piece->hidden, tokens.first);
}

static LargeMatmul for_logits(const Piece *piece, Range ids, Range tokens) {
    Matmul matmul = {.result = corner(exponentials_from(piece, ids.first), 0, tokens.first),
                     .left = corner(matrix_of(piece->operation->weight.value), ids.first, 0),
                     .right = transposed(row_major(input_of(piece, tokens.first), piece->hidden)),
                     .rows = ids.count,
                     .columns = tokens.count,
                     .depth = piece->hidden};
    return (LargeMatmul){matmul, piece->bf16, packed_input_of(piece, tokens)};
}

// The label's logit falls short of the peak by less than the loss. If this rank has no label, any
// row's serves.
static float guess_peak(const Piece *piece, int64_t token) {
    const OutputLoss *operation = piece->operation;
    int64_t id = max_i64(label_of(piece, token), 0) % piece->vocabulary;
    float bias = tensor_present(operation->bias.value) ? floats(operation->bias.value)[id] : 0;
    float product = dot(input_of(piece, token), row_of(operation->weight.value, id), piece->hidden);
    return softcap(product + bias, operation->softcap);
}

static void prepare(const void *context, int64_t task, int thread) {
    (void)thread;
    const Piece *piece = context;
    int64_t panels = divide_up(piece->tokens.count, PANEL);
    if (task < panels) {
        Range span = range_of(task * PANEL / piece->span, piece->span, piece->tokens.count);
        LargeMatmul matmul = for_logits(piece, (Range){0}, span);
        prepack_panel(&matmul, task - span.first / PANEL, packed_input_of(piece, span));
        return;
    }
    Range tokens = range_of(task - panels, LANES, piece->tokens.count);
    store(piece->softmax->shifts + tokens.first, splat(0));
    for (int64_t token = tokens.first; token < tokens.end; token++) {
        piece->softmax->shifts[token] = guess_peak(piece, token);
        own_summary(piece, token)[1] = 0;
    }
}

// Lanes past the last token are given a value too.
static void finish_logits(const Piece *piece, Range ids, Range tokens) {
    const float *bias = floats(piece->operation->bias.value);
    float cap = piece->operation->softcap;
    for (int64_t id = ids.first; (bias || cap > 0 || tokens.end % LANES) && id < ids.end; id++) {
        float *logits = exponentials_from(piece, id).data;
        for (int64_t i = tokens.first; i < tokens.end; i += LANES) {
            Vector logit = load_some(logits + i, tokens.end - i) + (bias ? bias[id] : 0);
            store(logits + i, cap > 0 ? softcap_lanes(logit, cap) : logit);
        }
    }
}

// For `vectors` of tokens from `first` on, which is a constant at each call.
ALWAYS_INLINE void exponentiate(const Piece *piece, int64_t slab, Range ids, int64_t first,
                                int vectors, float cap) {
    Softmax *softmax = piece->softmax;
    Vector shifts[TILE_VECTORS], peaks[TILE_VECTORS], totals[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        shifts[v] = load(softmax->shifts + first + v * LANES);
        peaks[v] = load(softmax->slab_peaks[slab] + first + v * LANES);
        totals[v] = splat(0);
    }
    float *row = exponentials_from(piece, ids.first).data + first;
    for (int64_t i = 0; i < ids.count; i++, row += STRIDE) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            Vector logit = load(row + v * LANES);
            Vector power = power_of_two((logit - shifts[v]) * LOG2_E);
            store(row + v * LANES, cap > 0 ? power * softcap_slopes(logit, cap) : power);
            peaks[v] = maximum(peaks[v], logit);
            totals[v] += power;
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        store(softmax->slab_peaks[slab] + first + v * LANES, peaks[v]);
        add_some(softmax->slab_totals[slab] + first + v * LANES, totals[v], LANES);
    }
}

static void exponentiate_tile(const Piece *piece, int64_t slab, Range ids, Range tokens) {
    float cap = piece->operation->softcap;
    int64_t labelled[PIECE], count = 0, first = tokens.first;
    for (int64_t token = tokens.first; token < tokens.end; token++) {
        int64_t id = label_among(piece, token, ids);
        if (id >= 0) {
            own_summary(piece, token)[1] = exponentials_from(piece, id).data[token];
            labelled[count++] = token;
        }
    }
    for (; cap == 0 && first + PANEL <= tokens.end; first += PANEL)
        exponentiate(piece, slab, ids, first, TILE_VECTORS, 0);
    for (; first < tokens.end; first += LANES)
        exponentiate(piece, slab, ids, first, 1, cap);
    for (int64_t i = 0; i < count; i++) {
        int64_t token = labelled[i];
        float *power = exponentials_from(piece, label_among(piece, token, ids)).data + token;
        piece->softmax->label_exponentials[token] = *power;
        *power = 0;
    }
}

static void sweep_forward(const void *context, int64_t task, int thread) {
    const Piece *piece = context;
    float *workspace = thread_workspace(piece->scratch, thread);
    int64_t slab = task % piece->slabs;
    Range tokens = range_of(task / piece->slabs, piece->span, piece->tokens.count);
    for (int64_t i = tokens.first; i < tokens.end; i += LANES) {
        store(piece->softmax->slab_peaks[slab] + i, splat(-INFINITY));
        store(piece->softmax->slab_totals[slab] + i, splat(0));
    }
    Range all = share_of(piece->vocabulary, TILE_ROWS, slab, piece->slabs);
    for (int64_t tile = 0, tiles = divide_up(all.count, TILE); tile < tiles; tile++) {
        Range ids = share_within(all, LARGE_STRIP, tile, tiles);
        LargeMatmul logits = for_logits(piece, ids, tokens);
        multiply_large(&logits, workspace);
        finish_logits(piece, ids, tokens);
        exponentiate_tile(piece, slab, ids, tokens);
        if (!piece->with_gradients)
            continue;
        Matmul for_input = {
            .result = row_major(input_gradient_of(piece, slab, tokens.first), piece->hidden),
            .left = transposed(logits.matmul.result),
            .right = logits.matmul.left,
            .rows = tokens.count,
            .columns = piece->hidden,
            .depth = ids.count,
            .accumulate = tile > 0};
        if (ids.end + LARGE_STRIP <= piece->vocabulary)
            for_input.ahead = look_at(corner(for_input.right, ids.count, 0), LARGE_STRIP,
                                      min_i64(piece->hidden, LARGE_DEPTH));
        multiply_large(&(LargeMatmul){for_input, piece->bf16, .is_cached = true}, workspace);
    }
}

// This rank's log-sum-exps for one vector of tokens, or better shifts.
static void summarize(const void *context, int64_t task, int thread) {
    (void)thread;
    const Piece *piece = context;
    Softmax *softmax = piece->softmax;
    Range tokens = range_of(task, LANES, piece->tokens.count);
    Vector peak = splat(-INFINITY), total = splat(0);
    for (int64_t slab = 0; slab < piece->slabs; slab++) {
        peak = maximum(peak, load(softmax->slab_peaks[slab] + tokens.first));
        total += load(softmax->slab_totals[slab] + tokens.first);
    }
    store(softmax->totals + tokens.first, total);
    for (int64_t lane = 0; lane < tokens.count; lane++) {
        float *shift = &softmax->shifts[tokens.first + lane];
        own_summary(piece, tokens.first + lane)[0] = *shift + log((double)total[lane]);
        if (fabsf(peak[lane] - *shift) > MAX_MISS) {
            *shift = peak[lane];
            softmax->missed = true;
        }
    }
}

// The token's loss, its scale, and the gradient of its label's logit if this rank has that.
static void combine_summaries(const Piece *piece, int64_t token, bool has_label) {
    const OutputLoss *operation = piece->operation;
    Softmax *softmax = piece->softmax;
    double peak = -INFINITY, total = 0, logit = 0;
    for (int rank = 0; rank < piece->ranks; rank++)
        peak = fmax(peak, summary_of(piece, rank, token)[0]);
    for (int rank = 0; rank < piece->ranks; rank++) {
        total += exp(summary_of(piece, rank, token)[0] - peak);
        logit += summary_of(piece, rank, token)[1];
    }
    bool counts = label_of(piece, token) >= 0;
    double log_sum_exp = peak + log(total), z = operation->z_loss * log_sum_exp;
    floats(operation->losses)[piece->tokens.first + token] =
        counts ? log_sum_exp - logit + z * log_sum_exp : 0;
    if (!piece->with_gradients)
        return;
    Tensor weights = operation->loss_weights;
    double weight = floats(weights)[weights.rows > 1 ? piece->tokens.first + token : 0];
    double own_share = exp(own_summary(piece, token)[0] - peak) / total;
    double scale = weight * (1 + 2 * z) * own_share / softmax->totals[token];
    softmax->scales[token] = counts ? scale : 0;
    if (has_label)
        softmax->label_gradients[token] = scale * softmax->label_exponentials[token] -
                                          weight * softcap_slope((float)logit, operation->softcap);
}

static void finish_tokens(const void *context, int64_t task, int thread) {
    (void)thread;
    const Piece *piece = context;
    const OutputLoss *operation = piece->operation;
    Range tokens = range_of(task, TOKENS_PER_TASK, piece->tokens.count);
    int64_t hidden = piece->hidden;
    for (int64_t slab = 1; piece->with_gradients && slab < piece->slabs; slab++)
        add_floats(input_gradient_of(piece, 0, tokens.first),
                   input_gradient_of(piece, slab, tokens.first), tokens.count * hidden);
    for (int64_t token = tokens.first; token < tokens.end; token++) {
        int64_t label = label_among(piece, token, range_between(0, piece->vocabulary));
        combine_summaries(piece, token, label >= 0);
        if (!piece->with_gradients)
            continue;
        float *gradient = row_of(operation->input.gradient, piece->tokens.first + token);
        float scale = piece->softmax->scales[token];
        scale_floats(piece->scaled_input + token * hidden, input_of(piece, token), scale, hidden);
        scale_floats(gradient, input_gradient_of(piece, 0, token), scale, hidden);
        if (label >= 0)
            add_scaled_floats(gradient, row_of(operation->weight.value, label),
                              piece->softmax->label_gradients[token], hidden);
    }
}

static void sweep_backward(const void *context, int64_t band, int thread) {
    const Piece *piece = context;
    Tensor weight_gradient = piece->operation->weight.gradient;
    float *bias_gradient = floats(piece->operation->bias.gradient);
    Range ids = share_of(piece->vocabulary, row_unit(piece->bf16, TILE_ROWS), band, piece->bands);
    if (tensor_present(weight_gradient)) {
        Matmul matmul = {.result = corner(matrix_of(weight_gradient), ids.first, 0),
                         .left = exponentials_from(piece, ids.first),
                         .right = row_major(piece->scaled_input, piece->hidden),
                         .rows = ids.count,
                         .columns = piece->hidden,
                         .depth = piece->tokens.count,
                         .accumulate = true};
        multiply_large(&(LargeMatmul){matmul, piece->bf16},
                       thread_workspace(piece->scratch, thread));
    }
    for (int64_t id = ids.first; bias_gradient && id < ids.end; id++)
        bias_gradient[id] +=
            dot(exponentials_from(piece, id).data, piece->softmax->scales, piece->tokens.count);
    for (int64_t token = 0; token < piece->tokens.count; token++) {
        int64_t id = label_among(piece, token, ids);
        if (id >= 0 && tensor_present(weight_gradient))
            add_scaled_floats(row_of(weight_gradient, id), input_of(piece, token),
                              piece->softmax->label_gradients[token], piece->hidden);
        if (id >= 0 && bias_gradient)
            bias_gradient[id] += piece->softmax->label_gradients[token];
    }
}

static bool is_uneven(int64_t tasks, int64_t threads) {
    return 10 * tasks < 9 * round_up(tasks, threads);
}

static Piece lay_out(Backend *backend, const OutputLoss *operation) {
    Tensor weight = operation->weight.value;
    Piece piece = {.operation = operation,
                   .bf16 = bf16_matmuls_of(backend),
                   .vocabulary = weight.rows,
                   .hidden = weight.columns,
                   .slabs = min_i64(divide_up(weight.rows, 2 * LARGE_STRIP), MAX_SLABS),
                   .with_gradients = tensor_present(operation->input.gradient),
                   .ranks = max_i64(operation->split.ranks, 1)};
    int64_t threads = ((const CpuBackend *)backend)->threads;
    piece.bands = min_i64(round_up(piece.slabs, threads),
                          divide_up(weight.rows, row_unit(piece.bf16, TILE_ROWS)));
    piece.span = PIECE;
    while (piece.span > column_unit(piece.bf16) &&
           is_uneven(piece.slabs * PIECE / piece.span, threads))
        piece.span /= 2;
    const struct {
        float **buffer;
        int64_t floats;
    } parts[] = {
        {&piece.summaries, 2 * piece.ranks * PIECE},
        {&piece.packed_input, prepacked_floats(piece.hidden, PIECE)},
        {&piece.scaled_input, PIECE * piece.hidden},
        {&piece.exponentials, piece.vocabulary * STRIDE},
        {&piece.input_gradients, piece.with_gradients ? piece.slabs * PIECE * piece.hidden : 0},
    };
    const int64_t softmax_floats = round_up(sizeof(Softmax) / sizeof(float), LINE);
    int64_t total = softmax_floats;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        total += parts[i].floats;
    piece.scratch = scratch_claim(backend, total, LARGE_WORKSPACE_FLOATS);
    piece.softmax = (Softmax *)piece.scratch.shared;
    float *next = piece.scratch.shared + softmax_floats;
    for (size_t i = 0; i < COUNT_OF(parts); next += parts[i++].floats)
        *parts[i].buffer = next;
    return piece;
}

// Returns false if some shift had to be corrected.
static bool try_forward(Backend *backend, const Piece *piece) {
    if (backend->dry_run)
        return true;
    piece->softmax->missed = false;
    run_tasks(backend, piece->slabs * divide_up(piece->tokens.count, piece->span), sweep_forward,
              piece);
    run_tasks(backend, divide_up(piece->tokens.count, LANES), summarize, piece);
    return !piece->softmax->missed;
}

void KERNEL(output_loss)(Backend *backend, const OutputLoss *operation) {
    Piece piece = lay_out(backend, operation);
    for (int64_t index = 0; index * PIECE < operation->labels.rows; index++) {
        piece.tokens = range_of(index, PIECE, operation->labels.rows);
        int64_t count = piece.tokens.count;
        run_tasks(backend, divide_up(count, PANEL) + divide_up(count, LANES), prepare, &piece);
        if (!try_forward(backend, &piece))
            try_forward(backend, &piece);
        if (piece.ranks > 1)
            operation->split.gather(
                operation->split.context,
                (Tensor){(uintptr_t)piece.summaries, DTYPE_F32, piece.ranks, 2 * count});
        run_tasks(backend, divide_up(count, TOKENS_PER_TASK), finish_tokens, &piece);
        if (piece.with_gradients)
            run_tasks(backend, piece.bands, sweep_backward, &piece);
    }
}
