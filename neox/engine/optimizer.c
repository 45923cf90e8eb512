#include "engine/optimizer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/optimizers/kind.h"

#define OPTIMIZERS(ROW)                                                                            \
    ROW(OPTIMIZER_TYPE_ADAM, adam_optimizer)                                                       \
    ROW(OPTIMIZER_TYPE_LION, lion_optimizer)                                                       \
    ROW(OPTIMIZER_TYPE_MUON, muon_optimizer)                                                       \
    ROW(OPTIMIZER_TYPE_SGD, sgd_optimizer)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define DECLARE(type, kind) extern const OptimizerKind kind;
#define LIST(type, kind) [type] = &kind,
// NOLINTEND(bugprone-macro-parentheses)

OPTIMIZERS(DECLARE)
static const OptimizerKind *const kinds[] = {OPTIMIZERS(LIST)};

enum {
    OFFLOADED_PIECE = 1 << 22 // elements
};

struct ShardState {
    int64_t first; // where in the bucket the tensors begin
    Tensor of[STATE_KIND_COUNT];
};

static Backend *backend_of(const Optimizer *optimizer) {
    return zero_comm(optimizer->zero)->backend;
}

static bool has_master_weights(const Optimizer *optimizer) {
    return optimizer->zero->model->settings.precision != DTYPE_F32;
}

int optimizer_state_kinds(const OptimizerConfig *config) {
    int count = 1 + kinds[config->type]->moments(config);
    assert(count <= STATE_KIND_COUNT);
    return count;
}

Optimizer optimizer_create(const OptimizerConfig *config, const ZeroState *zero, bool offloaded) {
    Optimizer optimizer = {config, zero, offloaded};
    optimizer.states = memory_new(zero->shards->shard_count, sizeof *optimizer.states);
    const MatrixPasses *passes = kinds[config->type]->matrices;
    if (passes)
        optimizer.matrices = whole_matrices_create(zero, passes->applies_to);
    return optimizer;
}

void optimizer_free(Optimizer *optimizer) {
    free(optimizer->states);
    whole_matrices_free(&optimizer->matrices);
    *optimizer = (Optimizer){0};
}

bool optimizer_keeps_on_host(const Optimizer *optimizer, StateKind kind) {
    return optimizer->offloaded && (kind != STATE_WEIGHTS || has_master_weights(optimizer));
}

static bool sees_whole(const OptimizerConfig *config, const Parameter *parameter) {
    const MatrixPasses *passes = kinds[config->type]->matrices;
    return passes && passes->applies_to(parameter);
}

// In one piece that lies as the bucket does, unless some of the shards go without.
static void place_bucket(Optimizer *optimizer, const ZeroBucket *bucket, StateKind kind,
                         MemoryPlan *plan) {
    bool has_gaps = kind == STATE_SECOND_MOMENT && kinds[optimizer->config->type]->matrices;
    Tensor whole = bucket->kept.value;
    if (!has_gaps && (kind != STATE_WEIGHTS || has_master_weights(optimizer)))
        whole = memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1, whole.columns);
    for (int i = 0; i < bucket->bucket->count; i++) {
        const Shard *shard = &bucket->bucket->shards[i];
        struct ShardState *state = &optimizer->states[shard - optimizer->zero->shards->shards];
        Span part = span_overlap(shard->place, bucket->updated);
        state->first = part.begin;
        if (!has_gaps)
            state->of[kind] = zero_view(bucket, whole, part);
        else if (!sees_whole(optimizer->config, shard->parameter))
            state->of[kind] =
                memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1, span_length(part));
    }
}

Tensor optimizer_state(const Optimizer *optimizer, const Shard *shard, StateKind kind, Span part) {
    const struct ShardState *state = &optimizer->states[shard - optimizer->zero->shards->shards];
    return tensor_present(state->of[kind])
               ? tensor_view(state->of[kind], part.begin - state->first, 1, span_length(part))
               : (Tensor){0};
}

void optimizer_place(Optimizer *optimizer, MemoryPlan *device, MemoryPlan *host) {
    const ZeroState *zero = optimizer->zero;
    for (int kind = 0; kind < optimizer_state_kinds(optimizer->config); kind++) {
        bool on_host = optimizer_keeps_on_host(optimizer, kind);
        int64_t longest = 0;
        for (int64_t i = 0; i < zero->shards->bucket_count; i++) {
            if (zero->buckets[i].bucket->is_frozen)
                continue;
            longest = max_i64(longest, span_length(zero->buckets[i].updated));
            place_bucket(optimizer, &zero->buckets[i], kind, on_host ? host : device);
        }
        if (on_host)
            optimizer->pieces[kind] = memory_plan_take(device, MEMORY_OPTIMIZER, DTYPE_F32, 1,
                                                       min_i64(longest, OFFLOADED_PIECE));
    }
    if (optimizer->matrices.job_count > 0)
        whole_matrices_place(&optimizer->matrices, device);
}

UpdateStep optimizer_step(const OptimizerConfig *config, double learning_rate, int64_t update,
                          double loss_scale) {
    return (UpdateStep){
        .learning_rate = learning_rate,
        .first_correction = 1 / (1 - pow(config->betas[0], update)),
        .second_correction = 1 / (1 - pow(config->betas[1], update)),
        .gradient_scale = 1 / loss_scale,
    };
}

// Neighbouring shards go together, since the gaps between them hold zeros.
void optimizer_sum_squares(const Optimizer *optimizer, Tensor gradient_squares) {
    const ZeroState *zero = optimizer->zero;
    Backend *backend = backend_of(optimizer);
    for (const ZeroBucket *bucket = zero->buckets;
         bucket < zero->buckets + zero->shards->bucket_count; bucket++) {
        const Shard *shard = bucket->bucket->shards, *end = shard + bucket->bucket->count;
        while (!bucket->bucket->is_frozen && shard < end) {
            Span run = {shard->place.begin, shard->place.begin};
            for (; shard < end && !shard->is_copy; shard++)
                run.end = shard->place.end;
            shard += shard < end;
            run = span_overlap(run, bucket->share);
            if (span_length(run) == 0)
                continue;
            Tensor gradient = zero_view(bucket, bucket->kept.gradient, run);
            if (zero->is_ordered)
                backend->run->bin_squares(backend, &(BinSquares){gradient, gradient_squares});
            else
                backend->run->sum_squares(backend, &(SumSquares){gradient, gradient_squares});
        }
    }
}

// A function over some of the parameters, with some kinds of their state.
typedef struct {
    UpdateFunction *function;
    bool takes_matrices; // those that the optimizer sees whole, and no others; or the reverse
    Span kinds;
} UpdatePass;

static void update_part(const Optimizer *optimizer, UpdatePass pass, int64_t index,
                        const Shard *shard, Span part, Update update) {
    Backend *backend = backend_of(optimizer);
    const ZeroBucket *bucket = &optimizer->zero->buckets[index];
    Tensor *const state[STATE_KIND_COUNT] = {&update.weights, &update.first_moment,
                                             &update.second_moment};
    void *on_host[STATE_KIND_COUNT] = {NULL};
    for (StateKind kind = pass.kinds.begin; kind < pass.kinds.end; kind++) {
        *state[kind] = optimizer_state(optimizer, shard, kind, part);
        if (optimizer_keeps_on_host(optimizer, kind)) {
            on_host[kind] = (void *)state[kind]->address;
            state[kind]->address = optimizer->pieces[kind].address;
            backend_upload(backend, *state[kind], on_host[kind]);
        }
    }
    update.gradient = zero_view(bucket, bucket->kept.gradient, part);
    if (has_master_weights(optimizer))
        update.working_copy = zero_view(bucket, bucket->kept.value, part);
    update.learning_rate_scale = (float)kinds[optimizer->config->type]->mup_scale(
        optimizer->zero->model->settings.config, shard->parameter);
    pass.function(backend, optimizer->config, shard->parameter, update);
    for (StateKind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (on_host[kind])
            backend_download(backend, on_host[kind], *state[kind]);
}

static void run_pass(const Optimizer *optimizer, UpdatePass pass, Update update) {
    for (int64_t index = 0; index < optimizer->zero->shards->bucket_count; index++) {
        const ZeroBucket *bucket = &optimizer->zero->buckets[index];
        for (int i = 0; !bucket->bucket->is_frozen && i < bucket->bucket->count; i++) {
            const Shard *shard = &bucket->bucket->shards[i];
            Span whole = span_overlap(shard->place, bucket->updated);
            if (span_length(whole) == 0 ||
                sees_whole(optimizer->config, shard->parameter) != pass.takes_matrices)
                continue;
            // Cut at round places in the bucket, since a fused tensor may begin anywhere.
            int64_t piece = optimizer->offloaded ? OFFLOADED_PIECE : bucket->bucket->extent;
            for (int64_t first = whole.begin / piece * piece; first < whole.end; first += piece)
                update_part(optimizer, pass, index, shard,
                            span_overlap(whole, (Span){first, first + piece}), update);
        }
    }
}

static Span only(StateKind kind) {
    return (Span){kind, kind + 1};
}

void optimizer_update(const Optimizer *optimizer, Tensor step, Tensor gradient_squares) {
    const OptimizerConfig *config = optimizer->config;
    const OptimizerKind *kind = kinds[config->type];
    Update update = {.step = step,
                     .gradient_squares = gradient_squares,
                     .clip = (float)config->gradient_clipping};
    run_pass(optimizer, (UpdatePass){kind->update, false, {0, optimizer_state_kinds(config)}},
             update);
    if (!kind->matrices)
        return;
    run_pass(optimizer, (UpdatePass){kind->matrices->prepare, true, only(STATE_FIRST_MOMENT)},
             update);
    whole_matrices_transform(&optimizer->matrices, kind->matrices->transform, config);
    run_pass(optimizer, (UpdatePass){kind->matrices->apply, true, only(STATE_WEIGHTS)}, update);
}
