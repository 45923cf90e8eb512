#include "backend/conformance/formulas.h"

static int64_t word_of(const Embedding *op, int64_t token, bool *found) {
    int64_t row = (int64_t)AT(op->ids, token, 0) - op->first_id;
    *found = row >= 0 && row < op->words.value.rows;
    return row;
}

REFERENCE(embedding_forward, Embedding) {
    EACH(token, op->ids.rows) {
        bool found;
        int64_t word = word_of(op, token, &found);
        EACH(i, op->output.value.columns)
            AT(op->output.value, token, i) =
                (found ? AT(op->words.value, word, i) * or_default(op->scale, 1) : 0) +
                or_zero(op->positions.value, token % op->sequence_length, i);
    }
}

REFERENCE(embedding_backward, Embedding) {
    EACH(token, op->ids.rows) {
        bool found;
        int64_t word = word_of(op, token, &found);
        EACH(i, op->output.value.columns) {
            double gradient = AT(op->output.gradient, token, i);
            if (found)
                add_if_present(op->words.gradient, word, i, gradient * or_default(op->scale, 1));
            add_if_present(op->positions.gradient, token % op->sequence_length, i, gradient);
        }
    }
}

REFERENCE(linear_forward, Linear) {
    EACH(token, op->input.value.rows)
        EACH(out, op->weight.value.rows)
            AT(op->output.value, token, out) =
                row_dot(op->input.value, token, op->weight.value, out) +
                (op->accumulates ? AT(op->output.value, token, out)
                                 : or_zero(op->bias.value, 0, out));
}

REFERENCE(linear_backward, Linear) {
    if (!op->accumulates)
        set_to_zero(op->input.gradient);
    EACH(token, op->input.value.rows)
        EACH(out, op->weight.value.rows) {
            double gradient = AT(op->output.gradient, token, out);
            row_dot_backward(op->input, token, op->weight, out, gradient);
            add_if_present(op->bias.gradient, 0, out, gradient);
        }
}

REFERENCE(dropout_forward, ApplyDropout) {
    EACH(row, op->input.value.rows)
        EACH(i, op->input.value.columns)
            AT(op->output.value, row, i) = AT(op->input.value, row, i) *
                                           dropout_factor(op->dropout, row, op->first_column + i);
}

REFERENCE(dropout_backward, ApplyDropout) {
    EACH(row, op->input.value.rows)
        EACH(i, op->input.value.columns)
            AT(op->input.gradient, row, i) +=
                AT(op->output.gradient, row, i) *
                dropout_factor(op->dropout, row, op->first_column + i);
}

static double apply(Nonlinearity function, double x) {
    switch (function) {
    case NONLINEARITY_GELU:
        return x / 2 * (1 + erf(x / sqrt(2)));
    case NONLINEARITY_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case NONLINEARITY_RELU:
        return fmax(x, 0);
    case NONLINEARITY_SILU:
        return x / (1 + exp(-x));
    case NONLINEARITY_SOFTSIGN:
        return x / (1 + fabs(x));
    case NONLINEARITY_MISH:
        return x * tanh(log1p(exp(x)));
    case NONLINEARITY_SIGMOID:
        return sigmoid(x);
    default:
        return x;
    }
}

// The output that a column of the input feeds, with that input moved by `nudge`.
static double activate(const BiasActivation *op, int64_t row, int64_t column, double nudge) {
    int64_t width = op->output.value.columns;
    double result = 1;
    for (int64_t i = column % width; i < op->input.value.columns; i += width) {
        double x = AT(op->input.value, row, i) + or_zero(op->bias.value, 0, i);
        x += i == column ? nudge : 0;
        result *= i + width < op->input.value.columns ? x : apply(op->function, x);
    }
    return result;
}

REFERENCE(bias_activation_forward, BiasActivation) {
    EACH(row, op->input.value.rows)
        EACH(i, op->output.value.columns)
            AT(op->output.value, row, i) = activate(op, row, i, 0);
}

// The slope is a finite difference, so that it shares no algebra with the back ends. It looks to
// the left alone, which gives ReLU a slope of 0 at its corner.
REFERENCE(bias_activation_backward, BiasActivation) {
    const double nudge = 1e-8;
    EACH(row, op->input.value.rows)
        EACH(i, op->input.value.columns) {
            double rise = activate(op, row, i, 0) - activate(op, row, i, -nudge);
            AT(op->input.gradient, row, i) =
                AT(op->output.gradient, row, i % op->output.value.columns) * rise / nudge;
            add_if_present(op->bias.gradient, 0, i, AT(op->input.gradient, row, i));
        }
}

// Another rank's log-sum-exp acts like one more logit, and so joins the scores. Each token is a
// piece.
static double token_loss(const OutputLoss *op, int64_t label, double *scores, double *log_sum_exp) {
    int64_t count = op->weight.value.rows;
    double logit = label >= 0 && label < count ? scores[label] : 0;
    double *summaries = memory_new(2 * op->split.ranks, sizeof *summaries);
    if (op->split.ranks > 1)
        op->split.gather(op->split.context,
                         (Tensor){(uintptr_t)summaries, DTYPE_F64, op->split.ranks, 2});
    EACH(rank, op->split.ranks) {
        if (rank != op->split.rank) {
            scores[count++] = summaries[2 * rank];
            logit += summaries[2 * rank + 1];
        }
    }
    free(summaries);
    *log_sum_exp = softmax(scores, count);
    return *log_sum_exp - logit + op->z_loss * *log_sum_exp * *log_sum_exp;
}

static double uncapped_logit(const OutputLoss *op, int64_t token, int64_t id) {
    return row_dot(op->input.value, token, op->weight.value, id) + or_zero(op->bias.value, 0, id);
}

REFERENCE(output_loss, OutputLoss) {
    int64_t vocabulary = op->weight.value.rows;
    double *scores = memory_new(vocabulary + op->split.ranks, sizeof *scores);
    set_to_zero(op->input.gradient);
    set_to_zero(op->losses);
    EACH(token, op->labels.rows) {
        if (AT(op->labels, token, 0) < 0)
            continue;
        int64_t label = (int64_t)AT(op->labels, token, 0) - op->split.first_id;
        EACH(id, vocabulary)
            scores[id] = capped(uncapped_logit(op, token, id), op->softcap);
        double log_sum_exp;
        AT(op->losses, token, 0) = token_loss(op, label, scores, &log_sum_exp);
        EACH(id, tensor_present(op->input.gradient) ? vocabulary : 0) {
            double gradient = AT(op->loss_weights, token % op->loss_weights.rows, 0) *
                              (scores[id] * (1 + 2 * op->z_loss * log_sum_exp) - (id == label));
            if (op->softcap > 0)
                gradient *= cap_slope(uncapped_logit(op, token, id), op->softcap);
            row_dot_backward(op->input, token, op->weight, id, gradient);
            add_if_present(op->bias.gradient, 0, id, gradient);
        }
    }
    free(scores);
}

REFERENCE(cast, Cast) {
    EACH(i, tensor_elements(op->input))
        AT(op->output, 0, i) = AT(op->input, 0, i);
}

REFERENCE(sum, Sum) {
    EACH(i, tensor_elements(op->input))
        AT(op->total, 0, 0) += AT(op->input, 0, i);
}

REFERENCE(accumulate, Accumulate) {
    EACH(i, tensor_elements(op->total))
        AT(op->total, 0, i) += AT(op->addend, 0, i);
}

REFERENCE(sum_squares, SumSquares) {
    EACH(row, op->input.rows)
        AT(op->total, 0, 0) += row_dot(op->input, row, op->input, row);
}

static double direction_of(const Update *op, UpdateStep step, int64_t i, double gradient) {
    if (!tensor_present(op->first_moment))
        return gradient;
    double *first = &AT(op->first_moment, 0, i);
    if (op->rule == UPDATE_SGD)
        return *first = op->beta1 * *first + gradient;
    double blend = op->beta1 * *first + (1.0 - op->beta1) * gradient;
    if (op->rule == UPDATE_LION) {
        *first = op->beta2 * *first + (1.0 - op->beta2) * gradient;
        return (blend > 0) - (blend < 0);
    }
    double *second = &AT(op->second_moment, 0, i);
    *first = blend;
    *second = op->beta2 * *second + (1.0 - op->beta2) * gradient * gradient;
    return *first * step.first_correction / (sqrt(*second * step.second_correction) + op->epsilon);
}

// What the gradient is multiplied by; 0 if its norm is not finite.
static double gradient_factor(const Update *op) {
    double scale = AT(op->step, 0, 3), norm = sqrt(AT(op->gradient_squares, 0, 0)) * scale;
    double clipping = op->clip > 0 && norm + 1e-6 > op->clip ? op->clip / (norm + 1e-6) : 1;
    return isfinite(norm) ? scale * clipping : 0;
}

static void descend(const Update *op, bool has_direction) {
    UpdateStep step = {AT(op->step, 0, 0), AT(op->step, 0, 1), AT(op->step, 0, 2)};
    double factor = gradient_factor(op);
    EACH(i, factor != 0 ? tensor_elements(op->weights) : 0) {
        double *weight = &AT(op->weights, 0, i), direction = AT(op->gradient, 0, i);
        if (!has_direction)
            direction = direction_of(op, step, i, direction * factor + op->l2_decay * *weight);
        *weight -= step.learning_rate * or_default(op->learning_rate_scale, 1) *
                   (direction + op->decoupled_decay * *weight);
        if (tensor_present(op->working_copy))
            AT(op->working_copy, 0, i) = *weight;
    }
    set_to_zero(op->gradient);
}

REFERENCE(update, Update) {
    descend(op, false);
}

REFERENCE(muon_step, Update) {
    descend(op, true);
}

REFERENCE(muon_momentum, MuonMomentum) {
    const Update *update = &op->update;
    double factor = gradient_factor(update), beta = update->beta1;
    if (factor == 0)
        set_to_zero(update->gradient);
    EACH(i, factor != 0 ? tensor_elements(update->gradient) : 0) {
        double gradient = AT(update->gradient, 0, i) * factor;
        double *moment = &AT(update->first_moment, 0, i);
        *moment = beta * *moment + (1 - beta) * gradient;
        AT(update->gradient, 0, i) =
            op->nesterov ? beta * *moment + (1 - beta) * gradient : *moment;
    }
}
