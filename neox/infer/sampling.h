// From a token's logits to the next token. The logits must be finite.
#ifndef NEOX_INFER_SAMPLING_H
#define NEOX_INFER_SAMPLING_H

#include <stdint.h>

// {0} always takes the likeliest. Otherwise a part that is 0 is left out.
typedef struct {
    double temperature;
    int64_t top_k;
    double top_p;
} Sampling;

// Of equals, the first.
int64_t sampling_likeliest(const float *logits, int64_t count);

// Divides by the temperature, drops what lies below the k-th largest, keeps the fewest of the
// likeliest whose probability then exceeds top_p, and draws one. The draw is a function of `key`.
int64_t sampling_draw(const Sampling *sampling, const float *logits, int64_t count, uint64_t key);

double sampling_log_probability(const float *logits, int64_t count, int64_t id);

#endif
