// What the reference's operations are written with. Every tensor holds doubles, whatever its dtype.
#ifndef NEOX_BACKEND_CONFORMANCE_FORMULAS_H
#define NEOX_BACKEND_CONFORMANCE_FORMULAS_H

#include <math.h>
#include <stdlib.h>

#include "backend/conformance/reference.h"
#include "base/memory.h"
#include "base/random.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define AT(tensor, row, column) (((double *)(tensor).address)[(row) * (tensor).columns + (column)])
#define EACH(index, count) for (int64_t index = 0; (index) < (count); (index)++)
#define REFERENCE(name, Description)                                                               \
    void reference_##name(Backend *backend __attribute__((unused)), const Description *op)

#define DECLARE_REFERENCE(name, Description) REFERENCE(name, Description);
BACKEND_OPERATIONS(DECLARE_REFERENCE)
// NOLINTEND(bugprone-macro-parentheses)

static inline double dropout_factor(Dropout dropout, int64_t row, int64_t column) {
    if (dropout.probability == 0)
        return 1;
    uint64_t key =
        random_at(dropout.key, (uint64_t)AT(dropout.first_token, 0, 0) + dropout.first_row + row);
    bool dropped = random_bits(key, column) < random_threshold(dropout.probability);
    return dropped ? 0 : 1 / (1 - (double)dropout.probability);
}

static inline double or_zero(Tensor tensor, int64_t row, int64_t column) {
    return tensor_present(tensor) ? AT(tensor, row, column) : 0;
}

static inline double or_default(double value, double fallback) {
    return value != 0 ? value : fallback;
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static inline double capped(double value, double cap) {
    return cap > 0 ? cap * tanh(value / cap) : value;
}

static inline double cap_slope(double value, double cap) {
    return cap > 0 ? pow(cosh(value / cap), -2) : 1;
}

static inline void add_if_present(Tensor tensor, int64_t row, int64_t column, double amount) {
    if (tensor_present(tensor))
        AT(tensor, row, column) += amount;
}

static inline void set_to_zero(Tensor tensor) {
    EACH(i, tensor_elements(tensor))
        AT(tensor, 0, i) = 0;
}

static inline double row_dot(Tensor a, int64_t a_row, Tensor b, int64_t b_row) {
    double sum = 0;
    EACH(i, a.columns)
        sum += AT(a, a_row, i) * AT(b, b_row, i);
    return sum;
}

// The backward pass of one row_dot, whose result has the given gradient.
static inline void row_dot_backward(Variable a, int64_t a_row, Variable b, int64_t b_row,
                                    double gradient) {
    EACH(i, a.value.columns) {
        add_if_present(a.gradient, a_row, i, gradient * AT(b.value, b_row, i));
        add_if_present(b.gradient, b_row, i, gradient * AT(a.value, a_row, i));
    }
}

// Turns scores into probabilities, and returns their log-sum-exp.
static inline double softmax(double *scores, int64_t count) {
    double peak = -INFINITY, total = 0;
    EACH(i, count)
        peak = fmax(peak, scores[i]);
    EACH(i, count)
        total += exp(scores[i] - peak);
    EACH(i, count)
        scores[i] = exp(scores[i] - peak) / total;
    return peak + log(total);
}

#endif
