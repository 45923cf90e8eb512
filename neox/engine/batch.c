#include "engine/batch.h"

#include <string.h>

#include "comm/job.h"
#include "config/growth.h"

// Only labels and padding mask enough tokens to matter.
bool batch_lists_labelled(const Config *config) {
    const DataConfig *data = &config->data;
    bool masks_many = data->label_data_path || data->train_label_data_paths.count ||
                      data->pack_impl != PACK_IMPL_PACKED;
    return masks_many && config->parallel.context_parallel_size == 1 &&
           !model_is_reward(&config->model);
}

// A micro-batch has at least one row.
int64_t batch_bytes(const Config *config, int64_t rows) {
    int64_t length = config->model.seq_length;
    int64_t integers = 5 * length + (batch_lists_labelled(config) ? 3 * length + 1 : 0);
    int64_t row =
        sizeof(int64_t) + sizeof(SequenceTarget) + 3 * sizeof(float) + integers * sizeof(int32_t);
    return rows * row + 3 * (length + 1) * (int64_t)sizeof(int32_t);
}

bool batch_create(Batch *batch, const Config *config, const Comm *comm, int32_t eod, Error *error) {
    int64_t sides = model_sample_sequences(&config->model);
    *batch = (Batch){
        .training = &config->training,
        .micro_batches = config->training.gradient_accumulation_steps,
        .samples = config->training.train_micro_batch_size_per_gpu * sides,
        .length = config->model.seq_length,
        .seq_length = config->model.seq_length,
        .cut = config->model.seq_length,
        .sides = sides,
        .data = comm->groups[GROUP_DATA],
        .eod = eod,
        .restarts_positions = config->model.reset_attention_mask,
        .masks_eod = config->data.eod_mask_loss && config->model.train_impl == TRAIN_IMPL_NORMAL,
        .index = -1,
    };
    int64_t rows = batch_rows(batch), tokens = rows * batch->length;
    batch->first_tokens = backend_allocate_staging(comm->backend, batch_bytes(config, rows), error);
    if (!batch->first_tokens)
        return false;
    batch->targets = (SequenceTarget *)(batch->first_tokens + batch->micro_batches);
    batch->preferences = (float *)(batch->targets + rows);
    batch->references = batch->preferences + rows;
    batch->sums = batch->references + rows;
    batch->ids = (int32_t *)(batch->sums + rows);
    batch->labels = batch->ids + tokens;
    batch->document_starts = batch->labels + tokens;
    batch->position_ids = batch->document_starts + tokens;
    batch->token_mask = batch->position_ids + tokens;
    batch->item.ids = batch->token_mask + tokens;
    batch->item.labels = batch->item.ids + batch->length + 1;
    batch->item.document_starts = batch->item.labels + batch->length + 1;
    int32_t *next = batch->item.document_starts + batch->length + 1;
    if (batch_lists_labelled(config))
        batch->labelled = (Labelled){.labels = next,
                                     .tokens = next + tokens,
                                     .rows = next + 2 * tokens,
                                     .counts = next + 3 * tokens};
    return true;
}

void batch_free(Batch *batch, Backend *backend) {
    backend_release_staging(backend, batch->first_tokens);
    *batch = (Batch){0};
}

void batch_clear(Batch *batch) {
    batch->index = -1;
    batch->counted = batch->filled = batch->longest = 0;
    batch->micro_batches = batch->training->gradient_accumulation_steps;
    batch->length = batch->cut = batch->seq_length;
}

void batch_put(Batch *batch, int64_t row) {
    Sample *sample = &batch->item;
    sample_cut(sample, batch->cut, batch->length);
    if (batch->masks_eod)
        sample_mask_after_documents(sample, batch->eod);
    batch->filled += sample->length > 0;
    batch->preferences[row] = sample->preference;
    batch->references[row] = sample->reference;
    int64_t first = row * batch->length;
    size_t bytes = batch->length * sizeof(int32_t);
    memcpy(batch->ids + first, sample->ids, bytes);
    memcpy(batch->labels + first, sample->labels + 1, bytes);
    memcpy(batch->document_starts + first, sample->document_starts, bytes);
    for (int32_t i = 0; i < batch->length; i++) {
        batch->position_ids[first + i] =
            batch->restarts_positions ? i - sample->document_starts[i] : i;
        batch->token_mask[first + i] = i < min_i64(sample->length, batch->cut);
        batch->counted += sample->labels[i + 1] >= 0;
        batch->longest = max_i64(batch->longest, sample->labels[i + 1] >= 0 ? i + 1 : 0);
    }
}

static void list_labelled(Batch *batch, int64_t micro) {
    int64_t tokens = batch->samples * batch->length, first = micro * tokens;
    Labelled *labelled = &batch->labelled;
    int32_t count = 0;
    for (int32_t token = 0; token < tokens; token++) {
        int32_t label = batch->labels[first + token];
        labelled->labels[first + token] = labelled->tokens[first + token] = -1;
        labelled->rows[first + token] = label < 0 ? -1 : count;
        if (label < 0)
            continue;
        labelled->labels[first + count] = label;
        labelled->tokens[first + count++] = token;
    }
    labelled->counts[micro] = count;
}

void batch_trim(Batch *batch, int64_t length) {
    int32_t *const arrays[] = {batch->ids, batch->labels, batch->document_starts,
                               batch->position_ids, batch->token_mask};
    for (size_t i = 0; length < batch->length && i < COUNT_OF(arrays); i++)
        for (int64_t row = 1; row < batch_rows(batch); row++)
            memmove(arrays[i] + row * length, arrays[i] + row * batch->length,
                    length * sizeof(int32_t));
    batch->length = length;
    for (int64_t micro = 0; micro < batch->micro_batches; micro++) {
        batch->first_tokens[micro] =
            batch->tokens_before + batch_global_row(batch, micro * batch->samples) * length;
        if (batch->labelled.counts)
            list_labelled(batch, micro);
    }
}

bool batch_fill(Batch *batch, SampleReader *read, Loader *loader, Split split, int64_t index,
                Error *error) {
    batch_clear(batch);
    int64_t rows = loader_batch_shape(loader, split, index).samples * batch->sides;
    batch->micro_batches = rows / (batch->samples * batch->data.size);
    if (split == SPLIT_TRAIN)
        batch->cut = curriculum_length(batch->training, batch->seq_length, index + 1);
    batch->tokens_before = loader_tokens_before(loader, split, index) * batch->sides;
    for (int64_t row = 0; row < batch_rows(batch); row++) {
        if (!read(loader, split, index, batch_global_row(batch, row), &batch->item, error))
            return false;
        batch_put(batch, row);
    }
    if (!loader_check_files(loader, error))
        return false;
    batch_trim(batch, batch->length);
    batch->split = split;
    batch->index = index;
    return true;
}

bool batch_read(Batch *batch, Loader *loader, Split split, int64_t index, Error *error) {
    return (batch->split == split && batch->index == index) ||
           batch_fill(batch, loader_read, loader, split, index, error);
}

bool batch_read_and_count(Batch *batch, Loader *loader, const Comm *comm, Split split,
                          int64_t index, Consumed *consumed, Error *error) {
    if (!job_agree(batch_read(batch, loader, split, index, error), error))
        return false;
    bool speaks_for_replica = comm_leads_stage(comm) && comm->groups[GROUP_PIPELINE].rank == 0;
    int64_t counts[] = {speaks_for_replica * batch->filled, speaks_for_replica * batch->counted};
    job_sum(counts, COUNT_OF(counts));
    *consumed = (Consumed){counts[0] / batch->sides, counts[1]};
    return true;
}
