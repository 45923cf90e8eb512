// The nonlinearities, each with its slope.
#ifndef NEOX_BACKEND_CPU_KERNELS_CURVES_H
#define NEOX_BACKEND_CPU_KERNELS_CURVES_H

#include "backend/cpu/kernels/vector.h"
#include "backend/operations.h"

typedef struct {
    Vector value, slope;
} Curve;

// x * Phi(x), with the normal tail from Abramowitz and Stegun's 26.2.17 (within 7.5e-8).
ALWAYS_INLINE Curve gelu(Vector x) {
    Vector density = 0.3989422804f * power_of_two(x * x * (-0.5f * LOG2_E));
    Vector t = 1 / (1 + 0.2316419f * choose(x < 0, -x, x));
    Vector series = (1.330274429f * t - 1.821255978f) * t + 1.781477937f;
    Vector tail = density * t * ((series * t - 0.356563782f) * t + 0.319381530f);
    Vector below = choose(x < 0, tail, 1 - tail);
    return (Curve){x * below, below + x * density};
}

// e^-|x|, from which the logistic function and softplus are made without overflow.
ALWAYS_INLINE Vector tail_of(Vector x) {
    return power_of_two(maximum(x, -x) * -LOG2_E);
}

ALWAYS_INLINE Vector logistic_by_tail(Vector x, Vector tail) {
    return choose(x < 0, tail, splat(1)) / (1 + tail);
}

ALWAYS_INLINE Vector logistic(Vector x) {
    return logistic_by_tail(x, tail_of(x));
}

ALWAYS_INLINE Curve silu(Vector x) {
    Vector gate = logistic(x);
    return (Curve){x * gate, gate + x * gate * (1 - gate)};
}

// log(1 + tail) is 2 atanh(s) for an s of at most 1/3, where seven terms of the series suffice.
ALWAYS_INLINE Curve softplus(Vector x) {
    Vector tail = tail_of(x), s = tail / (2 + tail), square = s * s;
    Vector series = ((2.0f / 13 * square + 2.0f / 11) * square + 2.0f / 9) * square + 2.0f / 7;
    series = ((series * square + 2.0f / 5) * square + 2.0f / 3) * square + 2;
    return (Curve){maximum(splat(0), x) + s * series, logistic_by_tail(x, tail)};
}

// (1 + tanh(u)) / 2 is the logistic function of 2u, which needs only one exponential.
ALWAYS_INLINE Curve gelu_tanh(Vector x) {
    const float linear = 2 * 0.7978845608f, cubic = linear * 0.044715f;
    Vector gate = logistic(x * (x * x * cubic + linear));
    return (Curve){x * gate, gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x)};
}

// With e = exp(x) and n = e * (e + 2), tanh(log(1 + e)) is n / (n + 2).
ALWAYS_INLINE Curve mish(Vector x) {
    Vector e = power_of_two(choose(x > 40, splat(40), x) * LOG2_E); // with room to be squared
    Vector n = e * (e + 2), rest = 2 / (n + 2), gate = n * rest / 2;
    return (Curve){x * gate, gate + x * (e * rest) * ((e + 1) * rest)};
}

ALWAYS_INLINE Curve evaluate_curve(Nonlinearity function, Vector x) {
    Vector gate;
    switch (function) {
    case NONLINEARITY_GELU:
        return gelu(x);
    case NONLINEARITY_GELU_TANH:
        return gelu_tanh(x);
    case NONLINEARITY_RELU:
        return (Curve){choose(x < 0, splat(0), x), choose(x > 0, splat(1), splat(0))};
    case NONLINEARITY_SILU:
        return silu(x);
    case NONLINEARITY_SOFTSIGN:
        gate = 1 / (1 + choose(x < 0, -x, x));
        return (Curve){x * gate, gate * gate};
    case NONLINEARITY_MISH:
        return mish(x);
    case NONLINEARITY_SIGMOID:
        gate = logistic(x);
        return (Curve){gate, gate * (1 - gate)};
    default:
        return (Curve){x, splat(1)};
    }
}

#endif
