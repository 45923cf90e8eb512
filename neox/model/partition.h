// Cutting a model's layers into the parts of a pipeline.
#ifndef NEOX_MODEL_PARTITION_H
#define NEOX_MODEL_PARTITION_H

#include "base/span.h"
#include "config/config.h"

// The layers of one part, numbered as in the parameter table. The dearest part is made as cheap as
// it can be, counting the output layer, which in a small model costs as much as many blocks. Every
// part but the last has a block, so there are at most num_layers + 1.
Span partition_layers(const ModelConfig *model, int64_t parts, int64_t part);

#endif
