#include "backend/conformance/formulas.h"

static double silu_slope(double x) {
    return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
}

static int64_t slot_of(TokenOrder order, int64_t row) {
    return tensor_present(order.slots) ? (int64_t)AT(order.slots, row, 0) : -1;
}

// How many earlier tokens it follows.
static int64_t depth_of(TokenOrder order, int64_t row) {
    if (tensor_present(order.slots))
        return (int64_t)AT(order.positions, row, 0);
    return row % order.sequence_length - (int64_t)or_zero(order.document_starts, row, 0);
}

// With a slot, the token's own input must be in the cache already.
static double convolve(const CausalConvolution *op, int64_t row, int64_t channel) {
    int64_t taps = op->weight.value.columns;
    int64_t slot = slot_of(op->order, row), depth = depth_of(op->order, row);
    double sum = or_zero(op->bias.value, 0, channel);
    EACH(back, min_i64(taps, depth + 1))
        sum += AT(op->weight.value, channel, taps - 1 - back) *
               (slot < 0 ? AT(op->input.value, row - back, channel)
                         : AT(op->cache, slot * taps + (depth - back) % taps, channel));
    return sum;
}

REFERENCE(causal_convolution_forward, CausalConvolution) {
    int64_t taps = op->weight.value.columns;
    EACH(row, op->output.value.rows)
        EACH(channel, op->output.value.columns) {
            int64_t slot = slot_of(op->order, row);
            if (slot >= 0)
                AT(op->cache, slot * taps + depth_of(op->order, row) % taps, channel) =
                    AT(op->input.value, row, channel);
            double sum = convolve(op, row, channel);
            AT(op->output.value, row, channel) = sum * sigmoid(sum);
        }
}

REFERENCE(causal_convolution_backward, CausalConvolution) {
    int64_t taps = op->weight.value.columns;
    EACH(row, op->output.value.rows)
        EACH(channel, op->output.value.columns) {
            double gradient = AT(op->output.gradient, row, channel) *=
                silu_slope(convolve(op, row, channel));
            add_if_present(op->bias.gradient, 0, channel, gradient);
            AT(op->input.gradient, row, channel) = 0;
            EACH(back, min_i64(taps, depth_of(op->order, row) + 1)) {
                AT(op->input.gradient, row - back, channel) +=
                    gradient * AT(op->weight.value, channel, taps - 1 - back);
                add_if_present(op->weight.gradient, channel, taps - 1 - back,
                               gradient * AT(op->input.value, row - back, channel));
            }
        }
}

// One channel of a scan at one token.
typedef struct {
    double input, raw_step, step;
    int64_t b_column, c_column, gate_column;
    bool continues;
} Token;

static Token token_of(const SelectiveScan *op, int64_t row, int64_t channel) {
    int64_t states = op->log_rates.value.columns, columns = op->selection.value.columns;
    double raw = AT(op->step.value, row, channel) + AT(op->step_bias.value, 0, channel);
    return (Token){.input = AT(op->input.value, row, channel),
                   .raw_step = raw,
                   .step = fmax(raw, 0) + log1p(exp(-fabs(raw))),
                   .b_column = columns - 2 * states,
                   .c_column = columns - states,
                   .gate_column = op->gate.value.columns - op->input.value.columns + channel,
                   .continues = depth_of(op->order, row) > 0};
}

static double rate_of(const SelectiveScan *op, int64_t channel, int64_t n) {
    return -exp(AT(op->log_rates.value, channel, n));
}

// From the state before a token to that after it. Returns the output before its gate.
static double advance(const SelectiveScan *op, int64_t row, int64_t channel, const double *before,
                      double *after) {
    Token token = token_of(op, row, channel);
    double output = AT(op->skip.value, 0, channel) * token.input;
    EACH(n, op->log_rates.value.columns) {
        after[n] = (token.continues ? exp(token.step * rate_of(op, channel, n)) * before[n] : 0) +
                   token.step * token.input * AT(op->selection.value, row, token.b_column + n);
        output += after[n] * AT(op->selection.value, row, token.c_column + n);
    }
    return output;
}

REFERENCE(selective_scan_forward, SelectiveScan) {
    int64_t states = op->log_rates.value.columns;
    EACH(channel, op->input.value.columns) {
        double state[SCAN_MAX_STATES] = {0};
        int64_t checkpoint = 0;
        EACH(row, op->input.value.rows) {
            int64_t slot = slot_of(op->order, row), position = row % op->order.sequence_length;
            EACH(n, slot >= 0 ? states : 0)
                state[n] = AT(op->cache, slot * states + n, channel);
            EACH(n, tensor_present(op->checkpoints) && position % SCAN_CHUNK == 0 ? states : 0)
                AT(op->checkpoints, checkpoint++, channel) = position > 0 ? state[n] : 0;
            double gate = AT(op->gate.value, row, token_of(op, row, channel).gate_column);
            AT(op->output.value, row, channel) =
                advance(op, row, channel, state, state) * gate * sigmoid(gate);
            EACH(n, slot >= 0 ? states : 0)
                AT(op->cache, slot * states + n, channel) = state[n];
        }
    }
}

// Turns `flow` from the gradient of the state after a token into that of the state before it.
static void retreat(const SelectiveScan *op, int64_t row, int64_t channel, const double *before,
                    double *flow) {
    Token token = token_of(op, row, channel);
    double after[SCAN_MAX_STATES], ungated = advance(op, row, channel, before, after);
    double gate = AT(op->gate.value, row, token.gate_column);
    double gradient = AT(op->output.gradient, row, channel);
    AT(op->gate.gradient, row, token.gate_column) = gradient * ungated * silu_slope(gate);
    gradient *= gate * sigmoid(gate);
    add_if_present(op->skip.gradient, 0, channel, gradient * token.input);
    double of_input = gradient * AT(op->skip.value, 0, channel), of_step = 0;
    EACH(n, op->log_rates.value.columns) {
        double rate = rate_of(op, channel, n), b = AT(op->selection.value, row, token.b_column + n);
        flow[n] += gradient * AT(op->selection.value, row, token.c_column + n);
        AT(op->selection.gradient, row, token.c_column + n) += gradient * after[n];
        AT(op->selection.gradient, row, token.b_column + n) += flow[n] * token.step * token.input;
        of_input += flow[n] * token.step * b;
        of_step += flow[n] * token.input * b;
        flow[n] *= token.continues ? exp(token.step * rate) : 0;
        of_step += flow[n] * before[n] * rate;
        add_if_present(op->log_rates.gradient, channel, n, flow[n] * before[n] * rate * token.step);
    }
    AT(op->input.gradient, row, channel) = of_input;
    AT(op->step.gradient, row, channel) = of_step * sigmoid(token.raw_step);
    add_if_present(op->step_bias.gradient, 0, channel, of_step * sigmoid(token.raw_step));
}

// It keeps every state, and so has no use for the checkpoints.
REFERENCE(selective_scan_backward, SelectiveScan) {
    int64_t states = op->log_rates.value.columns, rows = op->input.value.rows;
    double *history = memory_new((rows + 1) * states, sizeof *history);
    EACH(row, rows)
        EACH(i, 2 * states)
            AT(op->selection.gradient, row, op->selection.value.columns - 1 - i) = 0;
    EACH(channel, op->input.value.columns) {
        double flow[SCAN_MAX_STATES] = {0};
        EACH(row, rows)
            advance(op, row, channel, history + row * states, history + (row + 1) * states);
        for (int64_t row = rows - 1; row >= 0; row--)
            retreat(op, row, channel, history + row * states, flow);
    }
    free(history);
}
