// The patterns of block-sparse attention. docs/model.md describes them.
#ifndef NEOX_MODEL_SPARSITY_H
#define NEOX_MODEL_SPARSITY_H

#include "config/config.h"

// Sets seen[0] to seen[row]: whether that head's block of queries sees each block of keys. A
// pattern is part of the model, so it depends on neither the seed nor the length.
void sparsity_mark_row(const ModelConfig *model, AttentionKind kind, int64_t head, int64_t row,
                       uint8_t *seen);

#endif
