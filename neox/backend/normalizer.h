// What tells the Normalizers apart, forward and backward. Kernels include this file too.
#ifndef NEOX_BACKEND_NORMALIZER_H
#define NEOX_BACKEND_NORMALIZER_H

#include <math.h>

#include "backend/operations.h"
#include "base/macros.h"

// `squares` is the sum of the squared distances from the mean.
ANYWHERE float normalizer_scale(Normalizer normalizer, float squares, float width, float epsilon) {
    if (normalizer == NORMALIZER_LENGTH)
        return 1 / fmaxf(sqrtf(squares), epsilon);
    return normalizer == NORMALIZER_NONE ? 1 : 1 / sqrtf(squares / width + epsilon);
}

// An input's gradient is (its normalized value's - offset - that value * slope) * scale.
typedef struct {
    float offset, slope;
} NormalizerPull;

// From the sum of the normalized values' gradients, and of their products with those values.
ANYWHERE NormalizerPull normalizer_pull(Normalizer normalizer, float total, float correlation,
                                        float width, float scale, float epsilon) {
    NormalizerPull pull = {normalizer == NORMALIZER_STANDARD ? total / width : 0,
                           correlation / width};
    if (normalizer == NORMALIZER_LENGTH)
        pull.slope = scale < 1 / epsilon ? correlation : 0;
    else if (normalizer == NORMALIZER_NONE)
        pull.slope = 0;
    return pull;
}

#endif
