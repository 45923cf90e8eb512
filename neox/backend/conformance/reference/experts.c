#include "backend/conformance/formulas.h"
#include "backend/grouped.h"

REFERENCE(jitter, Jitter) {
    EACH(row, op->input.rows) {
        uint64_t key = random_at(op->noise.key, (uint64_t)AT(op->noise.first_token, 0, 0) +
                                                    op->noise.first_row + row);
        EACH(i, op->input.columns)
            AT(op->output, row, i) =
                AT(op->input, row, i) * jitter_factor(op->noise.probability, random_bits(key, i));
    }
}

static bool is_counted(Tensor mask, int64_t token) {
    return !tensor_present(mask) || AT(mask, token, 0) != 0;
}

static double kernel_at(const Sinkhorn *op, int64_t token, int64_t expert) {
    if (!is_counted(op->token_mask, token))
        return 0;
    return exp(fmin(fmax(AT(op->logits, token, expert), -SINKHORN_LIMIT), SINKHORN_LIMIT));
}

REFERENCE(sinkhorn, Sinkhorn) {
    int64_t tokens = op->logits.rows, experts = op->logits.columns;
    double *rows = memory_new(tokens, sizeof *rows), *columns = &AT(op->biases, 0, 0);
    double counted = 0;
    EACH(token, tokens)
        counted += is_counted(op->token_mask, token);
    EACH(round, SINKHORN_ROUNDS + 1) {
        EACH(token, tokens) {
            double sum = SINKHORN_EPSILON;
            EACH(expert, experts)
                sum += kernel_at(op, token, expert) * columns[expert];
            rows[token] = round ? 1 / (fmax(counted, 1) * sum) : 1;
        }
        double change = 0;
        EACH(expert, experts) {
            double sum = round || counted == 0 ? SINKHORN_EPSILON : 0;
            EACH(token, tokens)
                sum += kernel_at(op, token, expert) * rows[token];
            change += fabs(1 / ((double)experts * sum) - columns[expert]) / (double)experts;
            columns[expert] = 1 / ((double)experts * sum);
        }
        if (round && change < SINKHORN_TOLERANCE)
            break;
    }
    EACH(expert, experts)
        columns[expert] = log(columns[expert]);
    free(rows);
}

static int64_t index_at(Tensor indices, int64_t token, int64_t j) {
    return (int64_t)AT(indices, token, j);
}

// The softmax of a token's logits, with one of them moved by `nudge`; then their log-sum-exp.
static double *probabilities_of(const Route *op, int64_t token, int64_t moved, double nudge) {
    int64_t experts = op->logits.value.columns;
    double *probabilities = memory_new(experts + 1, sizeof *probabilities);
    EACH(expert, experts)
        probabilities[expert] = AT(op->logits.value, token, expert) + (expert == moved ? nudge : 0);
    probabilities[experts] = softmax(probabilities, experts);
    return probabilities;
}

static double weight_of(const Route *op, int64_t token, int64_t j, const double *probabilities) {
    double own = probabilities[index_at(op->choices, token, j)], sum = 0;
    EACH(other, op->choices.columns)
        sum += probabilities[index_at(op->choices, token, other)];
    if (op->renormalizes)
        return own / sum;
    return op->sigmoid ? sigmoid(log(own) + probabilities[op->logits.value.columns]) : own;
}

// An expert's place is the number of those that beat it.
static void choose_experts(const Route *op, int64_t token) {
    EACH(expert, op->logits.value.columns) {
        float own = (float)(AT(op->logits.value, token, expert) + or_zero(op->biases, 0, expert));
        int64_t place = 0;
        EACH(other, op->logits.value.columns) {
            float key = (float)(AT(op->logits.value, token, other) + or_zero(op->biases, 0, other));
            place += key > own || (key == own && other < expert);
        }
        if (place < op->choices.columns)
            AT(op->choices, token, place) = (double)expert;
    }
}

static void add_to_totals(const Route *op, int64_t token, const double *probabilities) {
    int64_t experts = op->logits.value.columns;
    EACH(j, op->choices.columns)
        AT(op->totals, 0, index_at(op->choices, token, j))++;
    AT(op->totals, 0, experts + index_at(op->choices, token, 0))++;
    EACH(expert, experts)
        AT(op->totals, 0, 2 * experts + expert) += probabilities[expert];
    AT(op->totals, 0, 3 * experts) += pow(probabilities[experts], 2);
    AT(op->totals, 0, 3 * experts + 1)++;
}

REFERENCE(route_forward, Route) {
    EACH(token, op->choices.rows) {
        choose_experts(op, token);
        double *probabilities = probabilities_of(op, token, 0, 0);
        AT(op->log_sum_exp, token, 0) = probabilities[op->logits.value.columns];
        EACH(j, op->choices.columns)
            AT(op->weights.value, token, j) = weight_of(op, token, j, probabilities);
        if (tensor_present(op->totals) && is_counted(op->token_mask, token))
            add_to_totals(op, token, probabilities);
        free(probabilities);
    }
}

// The token's part of the loss, to first order in what the router gives.
static double routed_loss(const Route *op, int64_t token, int64_t moved, double nudge) {
    int64_t experts = op->logits.value.columns;
    double *probabilities = probabilities_of(op, token, moved, nudge), loss = 0;
    EACH(j, op->choices.columns)
        loss += AT(op->weights.gradient, token, j) * weight_of(op, token, j, probabilities);
    EACH(i, is_counted(op->token_mask, token) ? experts + 1 : 0)
        loss += or_zero(op->slopes, 0, i) * pow(probabilities[i], i < experts ? 1 : 2);
    free(probabilities);
    return loss;
}

REFERENCE(route_backward, Route) {
    const double nudge = 1e-4;
    EACH(token, op->choices.rows)
        EACH(expert, op->logits.value.columns)
            AT(op->logits.gradient, token, expert) =
                (routed_loss(op, token, expert, nudge) - routed_loss(op, token, expert, -nudge)) /
                (2 * nudge);
}

REFERENCE(expert_sort, ExpertSort) {
    double next = 0;
    EACH(expert, op->offsets.columns) {
        AT(op->offsets, 0, expert) = next;
        EACH(i, tensor_elements(op->choices))
            if (index_at(op->choices, 0, i) == expert)
                AT(op->places, 0, i) = next++;
    }
}

REFERENCE(permute_forward, Permute) {
    EACH(token, op->places.rows)
        EACH(j, op->places.columns)
            EACH(i, op->rows.value.columns)
                AT(op->rows.value, index_at(op->places, token, j), i) =
                    AT(op->tokens.value, token, i);
}

REFERENCE(permute_backward, Permute) {
    EACH(token, op->places.rows)
        EACH(j, op->places.columns)
            EACH(i, op->rows.value.columns)
                AT(op->tokens.gradient, token, i) +=
                    AT(op->rows.gradient, index_at(op->places, token, j), i);
}

static double shared_weight(const Combine *op, int64_t token) {
    return tensor_present(op->gate.value) ? sigmoid(AT(op->gate.value, token, 0)) : 1;
}

REFERENCE(combine_forward, Combine) {
    EACH(token, op->places.rows)
        EACH(i, op->rows.value.columns) {
            double sum = shared_weight(op, token) * or_zero(op->shared.value, token, i);
            EACH(j, op->places.columns)
                sum += AT(op->weights.value, token, j) *
                       AT(op->rows.value, index_at(op->places, token, j), i);
            AT(op->output.value, token, i) = sum;
        }
}

REFERENCE(combine_backward, Combine) {
    Tensor gradient = op->output.gradient;
    EACH(token, op->places.rows) {
        EACH(j, op->places.columns) {
            int64_t row = index_at(op->places, token, j);
            AT(op->weights.gradient, token, j) = row_dot(gradient, token, op->rows.value, row);
            EACH(i, gradient.columns)
                AT(op->rows.gradient, row, i) =
                    AT(op->weights.value, token, j) * AT(gradient, token, i);
        }
        double weight = shared_weight(op, token);
        EACH(i, op->shared.gradient.columns)
            AT(op->shared.gradient, token, i) = weight * AT(gradient, token, i);
        if (tensor_present(op->gate.value))
            AT(op->gate.gradient, token, 0) =
                weight * (1 - weight) * row_dot(gradient, token, op->shared.value, token);
    }
}

static void each_group(const GroupedLinear *op, void (*run)(Backend *, const Linear *)) {
    EACH(group, grouped_count(op)) {
        int64_t first = index_at(op->offsets, 0, group);
        Linear part = grouped_part(op, group, first, index_at(op->offsets, 0, group + 1) - first);
        run(NULL, &part);
    }
}

REFERENCE(grouped_linear_forward, GroupedLinear) {
    each_group(op, reference_linear_forward);
}

REFERENCE(grouped_linear_backward, GroupedLinear) {
    each_group(op, reference_linear_backward);
}
