#include "checkpoint/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

int64_t snapshot_bytes(const ModelState *live) {
    int64_t elements = 0;
    for (int kind = 0; kind < live->kind_count; kind++)
        for (int64_t i = 0; i < state_holding_count(live, kind); i++)
            elements += span_length(live->holdings[i].range);
    return elements * (int64_t)sizeof(float);
}

static float *place_of(const Snapshot *snapshot, const StateChunk *chunk) {
    const ModelState *live = snapshot->live;
    float *values = snapshot->values;
    for (StateKind earlier = 0; earlier < chunk->kind; earlier++)
        values += snapshot->offsets[state_holding_count(live, earlier)];
    return values + snapshot->offsets[chunk->holding] +
           (chunk->first - live->holdings[chunk->holding].range.begin);
}

static bool give_chunk(void *snapshot, const StateChunk *chunk, Error *error) {
    (void)error;
    memcpy(chunk->values, place_of(snapshot, chunk), chunk->count * sizeof(float));
    return true;
}

bool snapshot_create(Snapshot *snapshot, const ModelState *live, Error *error) {
    int64_t bytes = snapshot_bytes(live);
    *snapshot =
        (Snapshot){.state = *live,
                   .live = live,
                   .values = memory_new_large(bytes + 1, 1, "a snapshot to save from", error),
                   .offsets = memory_new(live->holding_count + 1, sizeof(int64_t))};
    snapshot->state.transfer = give_chunk;
    snapshot->state.context = snapshot;
    for (int64_t i = 0; i < live->holding_count; i++)
        snapshot->offsets[i + 1] = snapshot->offsets[i] + span_length(live->holdings[i].range);
    if (snapshot->values)
        memset(snapshot->values, 0xff, bytes);
    return snapshot->values != NULL;
}

void snapshot_free(Snapshot *snapshot) {
    free(snapshot->values);
    free(snapshot->offsets);
    *snapshot = (Snapshot){0};
}

bool snapshot_take(Snapshot *snapshot, Error *error) {
    const ModelState *live = snapshot->live;
    for (int64_t i = 0; i < live->kind_count * live->holding_count; i++) {
        StateChunk chunk = {i % live->holding_count, (StateKind)(i / live->holding_count)};
        if (chunk.holding >= state_holding_count(live, chunk.kind))
            continue;
        Span range = live->holdings[chunk.holding].range;
        for (chunk.first = range.begin; chunk.first < range.end; chunk.first += chunk.count) {
            chunk.count = min_i64(TENSOR_CHUNK_ELEMENTS, range.end - chunk.first);
            chunk.values = place_of(snapshot, &chunk);
            if (!live->transfer(live->context, &chunk, error))
                return false;
        }
    }
    return true;
}
