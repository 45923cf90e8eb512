#include "backend/conformance/formulas.h"

REFERENCE(output_score, OutputScore) {
    set_to_zero(op->input.gradient);
    EACH(token, op->labels.rows) {
        bool is_scored = AT(op->labels, token, 0) >= 0;
        AT(op->scores, token, 0) =
            is_scored ? row_dot(op->input.value, token, op->weight.value, 0) : 0;
        if (is_scored && tensor_present(op->input.gradient))
            row_dot_backward(op->input, token, op->weight, 0, AT(op->score_weights, token, 0));
    }
}

static double reward_of(const PreferenceLoss *op, int64_t row) {
    return op->scale * (AT(op->sums, row, 0) + AT(op->targets, row, 0));
}

REFERENCE(preference_loss, PreferenceLoss) {
    set_to_zero(op->sums);
    EACH(row, op->values.rows)
        EACH(i, op->values.columns)
            AT(op->sums, row, 0) += AT(op->values, row, i);
    EACH(row, op->values.rows) {
        double weight = AT(op->targets, row, 1), reward = reward_of(op, row), slope;
        double sign = copysign(1, weight);
        if (op->is_pairwise) {
            double margin = sign * (reward - reward_of(op, row ^ 1));
            AT(op->losses, row, 0) =
                fabs(weight) * (-log(sigmoid(margin)) / 2 + op->z_loss * reward * reward);
            slope = fabs(weight) * (-sign * sigmoid(-margin) + 2 * op->z_loss * reward);
        } else {
            AT(op->losses, row, 0) = fabs(weight) * (1 - sigmoid(sign * reward));
            slope = -weight * sigmoid(reward) * sigmoid(-reward);
        }
        EACH(i, op->gradient.columns)
            AT(op->gradient, row, i) = AT(op->loss_weight, 0, 0) * op->scale * slope;
    }
}
