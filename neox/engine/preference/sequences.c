#include "engine/preference/sequences.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "comm/job.h"

void sequences_gather(const Batch *batch, const Comm *comm, const float *own, float *all) {
    Group pipeline = comm->groups[GROUP_PIPELINE];
    bool speaks = comm_leads_stage(comm) && pipeline.rank == pipeline.size - 1;
    size_t bytes = (size_t)batch_global_rows(batch) * sizeof *all;
    memset(all, 0, bytes);
    for (int64_t row = 0; speaks && row < batch_rows(batch); row++)
        all[batch_global_row(batch, row)] = own[row];
    job_merge(all, bytes);
}

void sequences_trim(Batch *batch, const Engine *engine) {
    Group data = batch->data;
    int64_t *longest = memory_new((size_t)data.size, sizeof *longest), needed = 1;
    if (comm_leads_stage(engine->comm) && engine->comm->groups[GROUP_PIPELINE].rank == 0)
        longest[data.rank] = batch->longest;
    job_sum(longest, data.size);
    for (int rank = 0; rank < data.size; rank++)
        needed = max_i64(needed, longest[rank]);
    free(longest);
    batch_trim(batch, engine_pass_length(engine, needed));
}

bool sequences_score(Engine *engine, Batch *batch, bool without_adapters, float *log_probabilities,
                     Error *error) {
    BatchSums sums;
    engine->executor.without_adapters = without_adapters;
    engine_submit(engine, batch, NULL);
    engine->executor.without_adapters = false;
    if (!engine_wait(engine, &sums, error))
        return false;
    sequences_gather(batch, engine->comm, batch->sums, log_probabilities);
    for (int64_t i = 0; i < batch_global_rows(batch); i++)
        log_probabilities[i] = -log_probabilities[i];
    return true;
}
