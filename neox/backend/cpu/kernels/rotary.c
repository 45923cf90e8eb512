#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/lookahead.h"
#include "backend/cpu/ranges.h"
#include "backend/heads.h"

typedef struct {
    const Rotary *operation;
    Tensor packed;
    float direction;
} Rotation;

typedef float Quad __attribute__((vector_size(16), aligned(4)));

// Rotates pairs from `j` on, as many at a time as the type holds, while there are enough.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define ROTATE_BY(Type)                                                                            \
    for (int64_t step = sizeof(Type) / 4; j + step <= pairs; j += step) {                          \
        Type cosine = *(const Type *)(table + j);                                                  \
        Type sine = *(const Type *)(table + pairs + j) * direction;                                \
        Type x = *(Type *)(channels + j), y = *(Type *)(channels + pairs + j);                     \
        *(Type *)(channels + j) = x * cosine - y * sine;                                           \
        *(Type *)(channels + pairs + j) = y * cosine + x * sine;                                   \
    }
// NOLINTEND(bugprone-macro-parentheses)

// A head often has fewer pairs than a vector has lanes, and masked vectors that overlap are slow.
ALWAYS_INLINE void rotate(float *channels, const float *table, int64_t pairs, float direction) {
    int64_t j = 0;
    ROTATE_BY(UnalignedVector)
    ROTATE_BY(Quad)
    ROTATE_BY(float)
}

static void rotate_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Rotation rotation = *(const Rotation *)context;
    const Heads qkv = rotation.operation->qkv;
    int64_t pairs = rotation.operation->table.columns / 2;
    int64_t rotated = heads_per_key(&qkv) + 1; // a key, and the queries before it
    for (int64_t token = rows.first; token < rows.end; token++) {
        const float *table = row_of(rotation.operation->table, token % qkv.sequence_length);
        float *head = row_of(rotation.packed, token);
        for (int64_t key = 0; key < qkv.key_heads; key++, head += qkv.head_size) {
            for (int64_t i = 0; i < rotated; i++, head += qkv.head_size) {
                for (int64_t channel = 0; channel < 2 * pairs; channel += LINE)
                    __builtin_prefetch(head + 2 * rotation.packed.columns + channel, 1);
                rotate(head, table, pairs, rotation.direction);
            }
        }
    }
}

void KERNEL(rotary_forward)(Backend *backend, const Rotary *operation) {
    Tensor packed = operation->qkv.packed.value;
    run_ranges(backend, rows_of(packed), rotate_rows, &(Rotation){operation, packed, 1});
}

// A rotation's transpose is the rotation back.
void KERNEL(rotary_backward)(Backend *backend, const Rotary *operation) {
    Tensor packed = operation->qkv.packed.gradient;
    run_ranges(backend, rows_of(packed), rotate_rows, &(Rotation){operation, packed, -1});
}
