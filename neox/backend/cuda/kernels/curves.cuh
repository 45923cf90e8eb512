// The nonlinearities, each with its derivative.
#ifndef NEOX_BACKEND_CUDA_KERNELS_CURVES_CUH
#define NEOX_BACKEND_CUDA_KERNELS_CURVES_CUH

#include "backend/cuda/kernels/common.cuh"

struct Curve {
    float value, slope;
};

DEVICE float logistic(float x) {
    return __fdividef(1, 1 + __expf(x < -80 ? 80 : -x)); // a NaN stays one
}

DEVICE Curve gelu(float x) {
    float below = 0.5f + 0.5f * erff(x * 0.7071067812f);
    return {x * below, below + x * 0.3989422804f * __expf(-0.5f * x * x)};
}

// (1 + tanh(u)) / 2 is the logistic function of 2u.
DEVICE Curve gelu_tanh(float x) {
    const float linear = 2 * 0.7978845608f, cubic = linear * 0.044715f;
    float gate = logistic(x * (linear + cubic * x * x));
    return {x * gate, gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x)};
}

DEVICE Curve relu(float x) {
    return {x <= 0 ? 0 : x, float(x > 0)}; // a NaN stays one
}

DEVICE Curve silu(float x) {
    float gate = logistic(x);
    return {x * gate, gate + x * gate * (1 - gate)};
}

DEVICE Curve softsign(float x) {
    float shrink = __fdividef(1, 1 + fabsf(x));
    return {x * shrink, shrink * shrink};
}

// tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2).
DEVICE Curve mish(float x) {
    float e = __expf(fminf(x, 20)), n = e * (e + 2), share = __fdividef(1, n + 2);
    return {x * (n * share), n * share + x * (4 * e * (e + 1) * share * share)};
}

DEVICE Curve sigmoid(float x) {
    float gate = logistic(x);
    return {gate, gate * (1 - gate)};
}

DEVICE Curve identity(float x) {
    return {x, 1};
}

#endif
