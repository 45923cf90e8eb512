// The lanes of a vector are channels. A task takes a band of channels through a sample, a chunk at
// a time: it unpacks the chunk's rows, runs along its tokens with a few states in registers, and
// then writes the rows of the results. So all between stays in the nearest caches.
#include "backend/cpu/kernels/column_sums.h"
#include "backend/cpu/kernels/curves.h"
#include "backend/recurrence.h"

enum {
    MIN_BAND = 16, // channels
    MAX_BAND = 64,
    BAND_VECTORS = MAX_BAND / LANES,
    GROUP = 4, // states that run together; those that fill up the last stay at zero
    ROWS_AHEAD = 6,
};

// One vector of channels at one token.
typedef struct {
    Vector step;                                     // after the softplus
    Vector pushed;                                   // step * input
    Vector output;                                   // before the gate
    Vector gradient, step_gradient, pushed_gradient; // of those three, the output first
    Vector step_slope;
} Token;

// One vector of channels in one state.
typedef struct {
    Vector rate;    // -exp(log_rates) / log(2)
    Vector carried; // from chunk to chunk: the state, or backward its gradient
    Vector rate_gradient;
} State;

typedef struct {
    Token tokens[BAND_VECTORS][SCAN_CHUNK];
    State states[BAND_VECTORS][SCAN_MAX_STATES];
    float b[SCAN_MAX_STATES / GROUP][SCAN_CHUNK][GROUP];
    float c[SCAN_MAX_STATES / GROUP][SCAN_CHUNK][GROUP];
    float keeps[SCAN_CHUNK]; // 0 where the state starts afresh, and otherwise 1

    // For one group, backward.
    Vector decays[SCAN_CHUNK][GROUP],
        decayed[SCAN_CHUNK][GROUP]; // and those times the state before
    Vector b_gradients[SCAN_CHUNK][GROUP], c_gradients[SCAN_CHUNK][GROUP];
} Workspace;

typedef struct {
    const SelectiveScan *op;
    int64_t band_width, bands;
    Scratch scratch;
    float *selection_sums;                    // [bands, tokens, 2 * states]
    float *rate_sums, *bias_sums, *skip_sums; // a row of each gradient for each sample
} Job;

typedef struct {
    SelectiveScan op;
    Workspace *work;
    Range channels;
    int64_t vectors, states, groups;
} Band;

// Runs the body for each vector `v`, which begins at channel `i` with `left` more in the band.
#define EACH_VECTOR(band)                                                                          \
    for (int64_t v = 0, i = (band)->channels.first, left = (band)->channels.count; left > 0;       \
         v++, i += LANES, left -= LANES)

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define EACH_OF_GROUP(n) UNROLLED for (int n = 0; n < GROUP; n++)

// The narrower a band, the more it spends on its sums across channels, so the fewer must the tasks
// be to call for it. That depends on the shapes alone, since it orders those sums.
static Job plan_bands(const SelectiveScan *op, int64_t samples) {
    int64_t channels = op->input.value.columns, width = MAX_BAND;
    while (width > MIN_BAND && samples * divide_up(channels, width) < width * 3 / 2)
        width /= 2;
    return (Job){.op = op, .band_width = width, .bands = divide_up(channels, width)};
}

static Band open_band(const Job *job, int64_t task, int thread) {
    const SelectiveScan *op = job->op;
    Tensor log_rates = op->log_rates.value;
    Band band = {.op = *op,
                 .work = (Workspace *)thread_workspace(job->scratch, thread),
                 .channels = range_of(task % job->bands, job->band_width, log_rates.rows),
                 .states = log_rates.columns,
                 .groups = divide_up(log_rates.columns, GROUP)};
    band.vectors = divide_up(band.channels.count, LANES);
    EACH_VECTOR(&band) {
        for (int64_t n = 0; n < band.groups * GROUP; n++) {
            Vector log_rate = splat(0);
            for (int64_t lane = 0; n < band.states && lane < min_i64(left, LANES); lane++)
                log_rate[lane] = row_of(log_rates, i + lane)[n];
            log_rate = choose(log_rate > 80, splat(80), log_rate);
            band.work->states[v][n] = (State){.rate = power_of_two(log_rate * LOG2_E) * -LOG2_E};
        }
    }
    return band;
}

ALWAYS_INLINE void copy_group(float destination[GROUP], const float *source, int64_t left) {
    if (left >= GROUP) {
        memcpy(destination, source, GROUP * sizeof *source);
        return;
    }
    EACH_OF_GROUP(n) {
        destination[n] = n < left ? source[n] : 0;
    }
}

static void unpack_selection(const Band *band, int64_t row, int64_t t) {
    const float *b = row_of(band->op.selection.value, row) + scan_selection_column(&band->op);
    for (int64_t group = 0; group < band->groups; group++, b += GROUP) {
        copy_group(band->work->b[group][t], b, band->states - group * GROUP);
        copy_group(band->work->c[group][t], b + band->states, band->states - group * GROUP);
    }
    band->work->keeps[t] = order_depth(&band->op.order, row) > 0;
}

ALWAYS_INLINE Curve gate_at(const SelectiveScan *op, int64_t row, int64_t i, int64_t left) {
    return silu(load_some(row_of(op->gate.value, row) + scan_gate_column(op) + i, left));
}

ALWAYS_INLINE void prefetch_line(const float *line, bool is_due) {
    if (is_due)
        __builtin_prefetch(line);
    else
        __builtin_prefetch(line, 0, 2);
}

// Into the nearest cache if they are due, and otherwise into the second.
ALWAYS_INLINE void prefetch_inputs(const SelectiveScan *op, int64_t row, int64_t i,
                                   bool is_backward, bool are_due) {
    if (row < 0 || row >= op->input.value.rows)
        return;
    prefetch_line(row_of(op->input.value, row) + i, are_due);
    prefetch_line(row_of(op->step.value, row) + i, are_due);
    prefetch_line(row_of(op->gate.value, row) + scan_gate_column(op) + i, are_due);
    if (is_backward)
        prefetch_line(row_of(op->output.gradient, row) + i, are_due);
}

ALWAYS_INLINE void unpack(const Band *band, Range rows, bool is_backward) {
    const SelectiveScan *op = &band->op;
    for (int64_t row = rows.first, t = 0; row < rows.end; row++, t++) {
        unpack_selection(band, row, t);
        EACH_VECTOR(band) {
            Token *token = &band->work->tokens[v][t];
            prefetch_inputs(op, row + ROWS_AHEAD, i, is_backward, true);
            Vector input = load_some(row_of(op->input.value, row) + i, left);
            Curve step = softplus(load_some(row_of(op->step.value, row) + i, left) +
                                  load_some(floats(op->step_bias.value) + i, left));
            token->step = step.value;
            token->pushed = step.value * input;
            token->output = load_some(floats(op->skip.value) + i, left) * input;
            if (!is_backward)
                continue;
            token->gradient = load_some(row_of(op->output.gradient, row) + i, left) *
                              gate_at(op, row, i, left).value;
            token->step_gradient = token->pushed_gradient = splat(0);
            token->step_slope = step.slope;
        }
    }
}

// A band's rows lie too far apart for the processor to foresee. So each group asks for its share of
// the next chunk's inputs and checkpoint, and of this chunk's results, before it computes.
ALWAYS_INLINE void prefetch(const Band *band, Range rows, int64_t group, int64_t i,
                            bool is_backward) {
    const SelectiveScan *op = &band->op;
    for (int64_t row = rows.first + group; row < rows.end; row += band->groups) {
        __builtin_prefetch(row_of(is_backward ? op->step.gradient : op->output.value, row) + i, 1,
                           2);
        if (is_backward)
            __builtin_prefetch(row_of(op->gate.gradient, row) + scan_gate_column(op) + i, 1, 2);
        prefetch_inputs(op, is_backward ? row - SCAN_CHUNK : row + SCAN_CHUNK, i, is_backward,
                        false);
    }
    for (int64_t n = 0; is_backward && rows.first > 0 && n < GROUP; n++)
        prefetch_line(
            row_of(op->checkpoints, scan_checkpoint(op, rows.first - 1) + group * GROUP + n) + i,
            false);
}

// Takes a group's states through a chunk. Backward, it also leaves what `retreat` needs.
ALWAYS_INLINE void advance(Workspace *work, int64_t v, int64_t group, int64_t count,
                           Vector state[GROUP], bool is_backward) {
    Vector rates[GROUP];
    EACH_OF_GROUP(n) {
        rates[n] = work->states[v][group * GROUP + n].rate;
    }
    for (int64_t t = 0; t < count; t++) {
        Token *token = &work->tokens[v][t];
        Vector step = token->step, pushed = token->pushed, output = token->output;
        float keep = work->keeps[t];
        EACH_OF_GROUP(n) {
            Vector decay = power_of_two(step * rates[n]) * keep, decayed = decay * state[n];
            state[n] = decayed + pushed * work->b[group][t][n];
            output += state[n] * work->c[group][t][n];
            if (is_backward) {
                work->decays[t][n] = decay;
                work->decayed[t][n] = decayed;
                work->c_gradients[t][n] += token->gradient * state[n];
            }
        }
        token->output = output;
    }
}

// The states go to or come from the rows of a tensor, from `first` on.
static void store_states(const Band *band, Tensor tensor, int64_t first) {
    for (int64_t n = 0; n < band->states; n++)
        EACH_VECTOR(band) {
            store_some(row_of(tensor, first + n) + i, band->work->states[v][n].carried, left);
        }
}

static void load_states(const Band *band, Tensor tensor, int64_t first, bool continues) {
    for (int64_t n = 0; n < band->states; n++)
        EACH_VECTOR(band) {
            band->work->states[v][n].carried =
                continues ? load_some(row_of(tensor, first + n) + i, left) : splat(0);
        }
}

static void forward_chunk(const Band *band, Range rows) {
    const SelectiveScan *op = &band->op;
    unpack(band, rows, false);
    for (int64_t v = 0; v < band->vectors; v++)
        for (int64_t group = 0; group < band->groups; group++) {
            State *states = &band->work->states[v][group * GROUP];
            Vector state[GROUP];
            EACH_OF_GROUP(n) {
                state[n] = states[n].carried;
            }
            prefetch(band, rows, group, band->channels.first + v * LANES, false);
            advance(band->work, v, group, rows.count, state, false);
            EACH_OF_GROUP(n) {
                states[n].carried = state[n];
            }
        }
    for (int64_t row = rows.first, t = 0; row < rows.end; row++, t++)
        EACH_VECTOR(band) {
            store_some(row_of(op->output.value, row) + i,
                       band->work->tokens[v][t].output * gate_at(op, row, i, left).value, left);
        }
}

static Range chunk_rows(ScanRun run, int64_t chunk) {
    return piece_of(range_between(run.first, run.end), chunk, SCAN_CHUNK);
}

static void forward_run(const Band *band, ScanRun run) {
    const SelectiveScan *op = &band->op;
    if (run.first == run.end)
        return;
    int64_t slot = order_slot(&op->order, run.first);
    load_states(band, op->cache, slot * band->states, order_depth(&op->order, run.first) > 0);
    for (int64_t chunk = 0; chunk < divide_up(run.end - run.first, SCAN_CHUNK); chunk++) {
        Range rows = chunk_rows(run, chunk);
        if (tensor_present(op->checkpoints))
            store_states(band, op->checkpoints, scan_checkpoint(op, rows.first));
        forward_chunk(band, rows);
    }
    if (slot >= 0)
        store_states(band, op->cache, slot * band->states);
}

// Generation's runs are mostly of one token, so there a task has them all.
static void forward_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    Band band = open_band(job, task, thread);
    int64_t runs = tensor_present(band.op.cache) ? scan_max_runs(&band.op) : 1;
    for (int64_t index = 0; index < runs; index++)
        forward_run(&band, scan_run(&band.op.order, task / job->bands + index));
}

void KERNEL(selective_scan_forward)(Backend *backend, const SelectiveScan *operation) {
    int64_t samples = tensor_present(operation->cache) ? 1 : scan_max_runs(operation);
    Job job = plan_bands(operation, samples);
    job.scratch = scratch_claim(backend, 0, sizeof(Workspace) / sizeof(float));
    run_tasks(backend, samples * job.bands, forward_task, &job);
}

// Takes the gradient of a group's states back through a chunk.
static void retreat(Workspace *work, int64_t v, int64_t group, int64_t count) {
    State *states = &work->states[v][group * GROUP];
    Vector flow[GROUP], rate_gradient[GROUP];
    EACH_OF_GROUP(n) {
        flow[n] = states[n].carried;
        rate_gradient[n] = splat(0);
    }
    for (int64_t t = count - 1; t >= 0; t--) {
        Token *token = &work->tokens[v][t];
        Vector step = token->step, pushed = token->pushed, gradient = token->gradient;
        Vector of_step = token->step_gradient, of_pushed = token->pushed_gradient;
        EACH_OF_GROUP(n) {
            flow[n] += gradient * work->c[group][t][n];
            work->b_gradients[t][n] += flow[n] * pushed;
            of_pushed += flow[n] * work->b[group][t][n];
            Vector of_exponent = flow[n] * work->decayed[t][n];
            of_step += of_exponent * states[n].rate;
            rate_gradient[n] += of_exponent * step;
            flow[n] *= work->decays[t][n];
        }
        token->step_gradient = of_step;
        token->pushed_gradient = of_pushed;
    }
    EACH_OF_GROUP(n) {
        states[n].carried = flow[n];
        states[n].rate_gradient += rate_gradient[n];
    }
}

// `sums` has the band's terms of the gradients of B and C, for every token.
static void backward_group(const Band *band, Range rows, int64_t group, float *sums) {
    Workspace *work = band->work;
    int64_t first = group * GROUP, count = min_i64(GROUP, band->states - first);
    int64_t checkpoint = scan_checkpoint(&band->op, rows.first) + first;
    memset(work->b_gradients, 0, sizeof work->b_gradients);
    memset(work->c_gradients, 0, sizeof work->c_gradients);
    EACH_VECTOR(band) {
        Vector state[GROUP];
        EACH_OF_GROUP(n) {
            state[n] = n < count ? load_some(row_of(band->op.checkpoints, checkpoint + n) + i, left)
                                 : splat(0);
        }
        prefetch(band, rows, group, i, true);
        advance(work, v, group, rows.count, state, true);
        retreat(work, v, group, rows.count);
    }
    for (int64_t t = 0; t < rows.count; t++) {
        float *b = sums + (rows.first + t) * 2 * band->states + first;
        for (int64_t n = 0; n < count; n++) {
            b[n] = sum_lanes(work->b_gradients[t][n]);
            b[band->states + n] = sum_lanes(work->c_gradients[t][n]);
        }
    }
}

static void write_gradients(const Band *band, Range rows, float *bias_sum, float *skip_sum) {
    const SelectiveScan *op = &band->op;
    for (int64_t row = rows.first, t = 0; row < rows.end; row++, t++)
        EACH_VECTOR(band) {
            const Token *token = &band->work->tokens[v][t];
            Vector input = load_some(row_of(op->input.value, row) + i, left);
            Vector of_gate = load_some(row_of(op->output.gradient, row) + i, left) * token->output *
                             gate_at(op, row, i, left).slope;
            Vector of_step =
                (token->step_gradient * (1 / LOG2_E) + token->pushed_gradient * input) *
                token->step_slope;
            Vector of_input = token->pushed_gradient * token->step +
                              token->gradient * load_some(floats(op->skip.value) + i, left);
            store_some(row_of(op->gate.gradient, row) + scan_gate_column(op) + i, of_gate, left);
            store_some(row_of(op->step.gradient, row) + i, of_step, left);
            store_some(row_of(op->input.gradient, row) + i, of_input, left);
            add_some(bias_sum + i, of_step, left);
            add_some(skip_sum + i, token->gradient * input, left);
        }
}

static void backward_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    Band band = open_band(job, task, thread);
    Tensor input = band.op.input.value;
    int64_t sample = task / job->bands, first = sample * input.columns;
    float *selection_sums = job->selection_sums + task % job->bands * input.rows * 2 * band.states;
    clear_floats(job->bias_sums + first + band.channels.first, band.channels.count);
    clear_floats(job->skip_sums + first + band.channels.first, band.channels.count);
    ScanRun run = scan_run(&band.op.order, sample);
    for (int64_t chunk = divide_up(run.end - run.first, SCAN_CHUNK) - 1; chunk >= 0; chunk--) {
        Range rows = chunk_rows(run, chunk);
        unpack(&band, rows, true);
        for (int64_t group = 0; group < band.groups; group++)
            backward_group(&band, rows, group, selection_sums);
        write_gradients(&band, rows, job->bias_sums + first, job->skip_sums + first);
    }
    EACH_VECTOR(&band) {
        for (int64_t n = 0; n < band.states; n++) {
            const State *state = &band.work->states[v][n];
            Vector gradient = state->rate_gradient * state->rate * (1 / LOG2_E);
            for (int64_t lane = 0; lane < min_i64(left, LANES); lane++)
                job->rate_sums[(first + i + lane) * band.states + n] = gradient[lane];
        }
    }
}

static void add_bands(const void *context, Range rows, int thread) {
    (void)thread;
    const Job *job = context;
    Tensor gradient = job->op->selection.gradient;
    int64_t width = 2 * job->op->log_rates.value.columns;
    for (int64_t row = rows.first; row < rows.end; row++) {
        float *total = row_of(gradient, row) + scan_selection_column(job->op);
        clear_floats(total, width);
        for (int64_t band = 0; band < job->bands; band++)
            add_floats(total, job->selection_sums + (band * gradient.rows + row) * width, width);
    }
}

void KERNEL(selective_scan_backward)(Backend *backend, const SelectiveScan *operation) {
    Tensor input = operation->input.value, log_rates = operation->log_rates.value;
    int64_t samples = scan_max_runs(operation), rates = tensor_elements(log_rates);
    Job job = plan_bands(operation, samples);
    int64_t terms = job.bands * input.rows * 2 * log_rates.columns;
    job.scratch = scratch_claim(backend, terms + samples * (rates + 2 * input.columns),
                                sizeof(Workspace) / sizeof(float));
    job.selection_sums = job.scratch.shared;
    job.rate_sums = job.selection_sums + terms;
    job.bias_sums = job.rate_sums + samples * rates;
    job.skip_sums = job.bias_sums + samples * input.columns;
    run_tasks(backend, samples * job.bands, backward_task, &job);
    run_ranges(backend, (Items){input.rows, 1, terms / input.rows}, add_bands, &job);
    const ColumnSums sums[] = {{operation->log_rates.gradient, job.rate_sums, samples},
                               {operation->step_bias.gradient, job.bias_sums, samples},
                               {operation->skip.gradient, job.skip_sums, samples}};
    add_several_column_sums(backend, sums, COUNT_OF(sums));
}
