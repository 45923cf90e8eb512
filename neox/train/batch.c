#include "train/batch.h"

#include <string.h>

bool batch_create(Batch *batch, const Config *config, Backend *backend, Error *error) {
    *batch = (Batch){config->training.train_batch_size, config->model.seq_length,
                     config->training.gradient_accumulation_steps, .index = -1};
    int64_t tokens = batch->samples * batch->length;
    int64_t bytes =
        batch->micro_batches * sizeof(int64_t) + (2 * tokens + batch->length + 1) * sizeof(int32_t);
    batch->first_tokens = backend_allocate_staging(backend, bytes, error);
    if (!batch->first_tokens)
        return false;
    batch->ids = (int32_t *)(batch->first_tokens + batch->micro_batches);
    batch->labels = batch->ids + tokens;
    batch->item = batch->labels + tokens;
    return true;
}

void batch_free(Batch *batch, Backend *backend) {
    backend_release_staging(backend, batch->first_tokens);
    *batch = (Batch){0};
}

bool batch_read(Batch *batch, const Loader *loader, Split split, int64_t index, Error *error) {
    if (batch->split == split && batch->index == index)
        return true;
    batch->index = -1;
    int64_t first = index * batch->samples, length = batch->length;
    for (int64_t sample = 0; sample < batch->samples; sample++) {
        if (!loader_read(loader, split, first + sample, 1, batch->item, error))
            return false;
        memcpy(batch->ids + sample * length, batch->item, length * sizeof(int32_t));
        memcpy(batch->labels + sample * length, batch->item + 1, length * sizeof(int32_t));
    }
    for (int64_t micro = 0; micro < batch->micro_batches; micro++)
        batch->first_tokens[micro] =
            (first + micro * (batch->samples / batch->micro_batches)) * length;
    batch->counted = 0;
    for (int64_t i = 0; i < batch->samples * length; i++)
        batch->counted += batch->labels[i] >= 0;
    batch->split = split;
    batch->index = index;
    return true;
}
