// oneDNN's bf16 matmul primitive, for its AMX code.
//
// It is given one strip at a time, in its own layout and on one thread: its own packing would be
// repeated for each call, and its own threading would make sums depend on the number of threads.
#ifndef NEOX_BACKEND_CPU_ONEDNN_H
#define NEOX_BACKEND_CPU_ONEDNN_H

#include <stdbool.h>
#include <stdint.h>

enum {
    ONEDNN_UNIT = 16,  // rows and pairs are multiples of this, as in AMX's tiles
    ONEDNN_PANEL = 64, // and columns of this
    ONEDNN_MAX_ROWS = 48,
    ONEDNN_MAX_PAIRS = 256,
    ONEDNN_MAX_COLUMNS = 256,
};

// result[rows, columns] = left[rows, pairs] * right[pairs, columns], where a pair is two bf16 in
// a float's 32 bits, for two steps of the depth. All are dense and row-major; `right` is stored
// as panels of ONEDNN_PANEL columns, one after another.
typedef struct {
    float *result;
    const float *left, *right;
    int64_t rows, columns, pairs;
} OnednnMatmul;

bool onednn_is_built_in(void);
bool onednn_has_amx(void); // that this processor and the system allow it to use

// A thread makes the primitive for a shape when it first meets it, and keeps it until it ends.
bool onednn_multiply(OnednnMatmul matmul);

#endif
