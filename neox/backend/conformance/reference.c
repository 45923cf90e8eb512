#include "backend/conformance/reference.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

#define AT(tensor, row, column) (((double *)(tensor).address)[(row) * (tensor).columns + (column)])
#define EACH(index, count) for (int64_t index = 0; (index) < (count); (index)++)
#define REFERENCE(name, Description)                                                               \
    static void name(Backend *backend __attribute__((unused)), const Description *op)

static double dropout_factor(Dropout dropout, int64_t row, int64_t column) {
    if (dropout.probability == 0)
        return 1;
    uint64_t key =
        random_at(dropout.key, (uint64_t)AT(dropout.first_token, 0, 0) + dropout.first_row + row);
    bool dropped = random_bits(key, column) < random_threshold(dropout.probability);
    return dropped ? 0 : 1 / (1 - (double)dropout.probability);
}

static double or_zero(Tensor tensor, int64_t row, int64_t column) {
    return tensor_present(tensor) ? AT(tensor, row, column) : 0;
}

static void add_if_present(Tensor tensor, int64_t row, int64_t column, double amount) {
    if (tensor_present(tensor))
        AT(tensor, row, column) += amount;
}

static void set_to_zero(Tensor tensor) {
    EACH(i, tensor_elements(tensor))
        AT(tensor, 0, i) = 0;
}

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
                (found ? AT(op->words.value, word, i) : 0) +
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
                AT(op->words.gradient, word, i) += gradient;
            add_if_present(op->positions.gradient, token % op->sequence_length, i, gradient);
        }
    }
}

static double normalized(const AddNorm *op, int64_t row, int64_t i) {
    return (AT(op->sum.value, row, i) - AT(op->statistics, row, 0)) * AT(op->statistics, row, 1);
}

REFERENCE(add_norm_forward, AddNorm) {
    int64_t width = op->sum.value.columns;
    EACH(row, op->sum.value.rows) {
        double mean = 0, variance = 0;
        EACH(i, width) {
            double sum = or_zero(op->residual, row, i);
            EACH(way, ADD_NORM_WAYS)
                sum += or_zero(op->branches[way].input.value, row, i) *
                       dropout_factor(op->branches[way].dropout, row, i);
            AT(op->sum.value, row, i) = sum;
            mean += sum / width;
        }
        if (!tensor_present(op->statistics))
            continue;
        EACH(i, width)
            variance += pow(AT(op->sum.value, row, i) - mean, 2) / width;
        AT(op->statistics, row, 0) = mean;
        AT(op->statistics, row, 1) = 1 / sqrt(variance + op->epsilon);
        EACH(way, ADD_NORM_WAYS) {
            Norm norm = op->norms[way];
            EACH(i, norm.output.value.columns)
                AT(norm.output.value, row, i) =
                    normalized(op, row, i) * AT(norm.gain.value, 0, i) + AT(norm.bias.value, 0, i);
        }
    }
}

static void norm_backward(const AddNorm *op, Norm norm, int64_t row) {
    int64_t width = norm.output.value.columns;
    double mean = 0, correlation = 0;
    EACH(i, width) {
        double gradient = AT(norm.output.gradient, row, i);
        AT(norm.gain.gradient, 0, i) += gradient * normalized(op, row, i);
        AT(norm.bias.gradient, 0, i) += gradient;
        mean += gradient * AT(norm.gain.value, 0, i) / width;
        correlation += gradient * AT(norm.gain.value, 0, i) * normalized(op, row, i) / width;
    }
    EACH(i, width)
        AT(op->sum.gradient, row, i) +=
            (AT(norm.output.gradient, row, i) * AT(norm.gain.value, 0, i) - mean -
             normalized(op, row, i) * correlation) *
            AT(op->statistics, row, 1);
}

REFERENCE(add_norm_backward, AddNorm) {
    EACH(row, op->sum.value.rows) {
        EACH(way, ADD_NORM_WAYS)
            norm_backward(op, op->norms[way], row);
        EACH(way, ADD_NORM_WAYS) {
            Branch branch = op->branches[way];
            EACH(i, branch.input.gradient.columns)
                AT(branch.input.gradient, row, i) =
                    AT(op->sum.gradient, row, i) * dropout_factor(branch.dropout, row, i);
        }
    }
}

static double row_product(Tensor a, int64_t a_row, Tensor b, int64_t b_row) {
    double sum = 0;
    EACH(i, a.columns)
        sum += AT(a, a_row, i) * AT(b, b_row, i);
    return sum;
}

// The backward pass of one row_product, whose result has the given gradient.
static void row_product_backward(Variable a, int64_t a_row, Variable b, int64_t b_row,
                                 double gradient) {
    EACH(i, a.value.columns) {
        AT(a.gradient, a_row, i) += gradient * AT(b.value, b_row, i);
        AT(b.gradient, b_row, i) += gradient * AT(a.value, a_row, i);
    }
}

REFERENCE(linear_forward, Linear) {
    EACH(token, op->input.value.rows)
        EACH(out, op->weight.value.rows)
            AT(op->output.value, token, out) =
                row_product(op->input.value, token, op->weight.value, out) +
                or_zero(op->bias.value, 0, out);
}

REFERENCE(linear_backward, Linear) {
    set_to_zero(op->input.gradient);
    EACH(token, op->input.value.rows)
        EACH(out, op->weight.value.rows) {
            double gradient = AT(op->output.gradient, token, out);
            row_product_backward(op->input, token, op->weight, out, gradient);
            add_if_present(op->bias.gradient, 0, out, gradient);
        }
}

static double activate(const BiasActivation *op, int64_t row, int64_t i, double nudge) {
    double x = AT(op->input.value, row, i) + or_zero(op->bias.value, 0, i) + nudge;
    if (op->function == NONLINEARITY_GELU)
        return x / 2 * (1 + erf(x / sqrt(2)));
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

REFERENCE(bias_activation_forward, BiasActivation) {
    EACH(row, op->input.value.rows)
        EACH(i, op->input.value.columns)
            AT(op->output.value, row, i) = activate(op, row, i, 0);
}

// The slope is a finite difference, so that it shares no algebra with the back ends.
REFERENCE(bias_activation_backward, BiasActivation) {
    const double nudge = 1e-5;
    EACH(row, op->input.value.rows)
        EACH(i, op->input.value.columns) {
            double rise = activate(op, row, i, nudge) - activate(op, row, i, -nudge);
            AT(op->input.gradient, row, i) = AT(op->output.gradient, row, i) * rise / (2 * nudge);
            add_if_present(op->bias.gradient, 0, i, AT(op->input.gradient, row, i));
        }
}

enum {
    QUERY,
    KEY,
    VALUE
};

// With one head's channels to a row, the row of packed queries, keys and values that is meant.
static int64_t packed_row(const Heads *qkv, int64_t token, int64_t head, int part) {
    return (token * qkv->heads + head) * 3 + part;
}

static Variable by_head(Variable variable, int64_t head_size) {
    variable.value.columns = variable.gradient.columns = head_size;
    return variable;
}

static void rotate(const Rotary *op, Tensor packed, double direction) {
    int64_t pairs = op->table.columns / 2;
    packed.columns = op->qkv.head_size;
    EACH(token, packed.rows)
        EACH(head, op->qkv.heads)
            EACH(part, VALUE)
                EACH(j, pairs) {
                    int64_t position = token % op->qkv.sequence_length;
                    double cosine = AT(op->table, position, j);
                    double sine = AT(op->table, position, pairs + j) * direction;
                    double *x = &AT(packed, packed_row(&op->qkv, token, head, part), j);
                    double first = x[0], second = x[pairs];
                    x[0] = first * cosine - second * sine;
                    x[pairs] = second * cosine + first * sine;
                }
}

REFERENCE(rotary_forward, Rotary) {
    rotate(op, op->qkv.packed.value, 1);
}

REFERENCE(rotary_backward, Rotary) {
    rotate(op, op->qkv.packed.gradient, -1);
}

// Turns scores into probabilities, and returns their log-sum-exp.
static double softmax(double *scores, int64_t count) {
    double peak = -INFINITY, total = 0;
    EACH(i, count)
        peak = fmax(peak, scores[i]);
    EACH(i, count)
        total += exp(scores[i] - peak);
    EACH(i, count)
        scores[i] = exp(scores[i] - peak) / total;
    return peak + log(total);
}

static void attend(const Attention *op, int64_t token, int64_t head, bool backward) {
    const Heads *qkv = &op->qkv;
    Variable packed = by_head(qkv->packed, qkv->head_size);
    Variable output = by_head(op->output, qkv->head_size);
    int64_t position = token % qkv->sequence_length, first = token - position;
    int64_t query = packed_row(qkv, token, head, QUERY), output_row = token * qkv->heads + head;
    Dropout dropout = op->dropout;
    dropout.key = random_at(dropout.key, op->first_head + head);
    double scale = 1 / sqrt(qkv->head_size), *weights = memory_new(position + 1, sizeof *weights);

    EACH(k, position + 1)
        weights[k] = scale * row_product(packed.value, query, packed.value,
                                         packed_row(qkv, first + k, head, KEY));
    AT(op->log_sum_exp, token / qkv->sequence_length * qkv->heads + head, position) =
        softmax(weights, position + 1);
    double expected =
        backward ? row_product(output.gradient, output_row, output.value, output_row) : 0;
    EACH(k, position + 1) {
        int64_t key = packed_row(qkv, first + k, head, KEY), value = key + 1;
        double kept = weights[k] * dropout_factor(dropout, token, k);
        if (!backward) {
            EACH(i, qkv->head_size)
                AT(output.value, output_row, i) += kept * AT(packed.value, value, i);
            continue;
        }
        EACH(i, qkv->head_size)
            AT(packed.gradient, value, i) += kept * AT(output.gradient, output_row, i);
        double agreement = row_product(output.gradient, output_row, packed.value, value);
        row_product_backward(packed, query, packed, key,
                             scale * (kept * agreement - weights[k] * expected));
    }
    free(weights);
}

static void attend_everywhere(const Attention *op, bool backward) {
    set_to_zero(backward ? op->qkv.packed.gradient : op->output.value);
    EACH(token, op->output.value.rows)
        EACH(head, op->qkv.heads)
            attend(op, token, head, backward);
}

REFERENCE(attention_forward, Attention) {
    attend_everywhere(op, false);
}

REFERENCE(attention_backward, Attention) {
    attend_everywhere(op, true);
}

// Another rank's log-sum-exp acts like one more logit, and so joins the scores. Each token is a
// piece.
static double token_loss(const OutputLoss *op, int64_t label, double *scores) {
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
    return softmax(scores, count) - logit;
}

REFERENCE(output_loss, OutputLoss) {
    int64_t vocabulary = op->weight.value.rows;
    double *scores = memory_new(vocabulary + op->split.ranks, sizeof *scores);
    set_to_zero(op->input.gradient);
    EACH(token, op->labels.rows) {
        if (AT(op->labels, token, 0) < 0)
            continue;
        int64_t label = (int64_t)AT(op->labels, token, 0) - op->split.first_id;
        EACH(id, vocabulary)
            scores[id] = row_product(op->input.value, token, op->weight.value, id);
        AT(op->loss_sum, 0, 0) += token_loss(op, label, scores);
        EACH(id, tensor_present(op->input.gradient) ? vocabulary : 0)
            row_product_backward(op->input, token, op->weight, id,
                                 AT(op->loss_weight, 0, 0) * (scores[id] - (id == label)));
    }
    free(scores);
}

REFERENCE(accumulate, Accumulate) {
    EACH(i, tensor_elements(op->total))
        AT(op->total, 0, i) += AT(op->addend, 0, i);
}

REFERENCE(sum_squares, SumSquares) {
    EACH(row, op->input.rows)
        AT(op->total, 0, 0) += row_product(op->input, row, op->input, row);
}

REFERENCE(adam, Adam) {
    AdamStep step = {AT(op->step, 0, 0), AT(op->step, 0, 1), AT(op->step, 0, 2),
                     AT(op->step, 0, 3)};
    double norm = sqrt(AT(op->gradient_squares, 0, 0)) * step.gradient_scale;
    double clipping = op->clip > 0 && norm + 1e-6 > op->clip ? op->clip / (norm + 1e-6) : 1;
    EACH(i, isfinite(norm) ? tensor_elements(op->weights) : 0) {
        double *weight = &AT(op->weights, 0, i);
        double *first = &AT(op->first_moment, 0, i), *second = &AT(op->second_moment, 0, i);
        double gradient =
            AT(op->gradient, 0, i) * step.gradient_scale * clipping + op->l2_decay * *weight;
        *first = op->beta1 * *first + (1.0 - op->beta1) * gradient;
        *second = op->beta2 * *second + (1.0 - op->beta2) * gradient * gradient;
        double direction =
            *first * step.first_correction / (sqrt(*second * step.second_correction) + op->epsilon);
        *weight -= step.learning_rate * (direction + op->decoupled_decay * *weight);
        if (tensor_present(op->working_copy))
            AT(op->working_copy, 0, i) = *weight;
    }
    set_to_zero(op->gradient);
}

#define TABLE_ENTRY(name, Description) .name = (name),

const Operations reference_operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};
