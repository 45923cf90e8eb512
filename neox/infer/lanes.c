#include "infer/lanes.h"

#include <stdlib.h>

#include "base/memory.h"

bool lanes_create(Lanes *lanes, PredictionLimits limits, int32_t eod, Error *error) {
    int64_t count = max_i64(limits.lanes, 1);
    *lanes = (Lanes){limits, eod, memory_new(count, sizeof(Lane)), count,
                     .wanted = memory_new(limits.largest.predictions, sizeof(Wanted))};
    for (int64_t i = 0; i < count; i++) {
        lanes->lanes[i] = (Lane){
            -1, .held = memory_new_large(limits.length, sizeof(int32_t), "the cache", error)};
        if (!lanes->lanes[i].held)
            return false;
    }
    return true;
}

void lanes_free(Lanes *lanes) {
    for (int64_t i = 0; i < lanes->count; i++)
        free(lanes->lanes[i].held);
    free(lanes->lanes);
    free(lanes->wanted);
    *lanes = (Lanes){0};
}

void lane_refill(Lane *lane, const Jobs *jobs, int64_t *next_job) {
    if (lane->job >= 0 && lane->done < lane->request.count)
        return;
    while (lane->job < 0 || !jobs->request(jobs->context, lane->job, &lane->request)) {
        lane->job = *next_job < jobs->count ? (*next_job)++ : -1;
        if (lane->job < 0)
            return;
    }
    int64_t usable = min_i64(lane->held_count, lane->request.first);
    for (lane->done = 0; lane->done < usable; lane->done++)
        if (lane->held[lane->done] != lane->request.ids[lane->done])
            break;
}

static void write_inputs(const Lanes *lanes, int64_t lane, Span positions,
                         const PassInputs *inputs) {
    const int32_t *ids = lanes->lanes[lane].request.ids;
    int64_t start = positions.begin, row = lanes->size.tokens;
    while (start > 0 && ids[start - 1] != lanes->eod)
        start--;
    for (int64_t position = positions.begin; position < positions.end; position++, row++) {
        inputs->ids[row] = ids[position];
        inputs->lanes[row] = (int32_t)lane;
        inputs->positions[row] = (int32_t)position;
        inputs->document_starts[row] = (int32_t)start;
        start = ids[position] == lanes->eod ? position + 1 : start;
    }
}

static void pack_lane(Lanes *lanes, int64_t index, const PassInputs *inputs) {
    Lane *lane = &lanes->lanes[index];
    PassSize *size = &lanes->size, largest = lanes->limits.largest;
    bool cached = lanes->limits.lanes > 0;
    int64_t begin = cached ? lane->done : 0, first = max_i64(lane->done, lane->request.first);
    int64_t end = min_i64(min_i64(lane->request.count, begin + largest.tokens - size->tokens),
                          first + largest.predictions - size->predictions);
    if (inputs)
        write_inputs(lanes, index, (Span){begin, end}, inputs);
    for (int64_t position = first; position < end; position++) {
        if (inputs)
            inputs->chosen[size->predictions] = (int32_t)(size->tokens + position - begin);
        lanes->wanted[size->predictions++] = (Wanted){lane->job, position};
    }
    for (int64_t position = begin; position < end; position++)
        lane->held[position] = lane->request.ids[position];
    lane->held_count = cached ? end : 0;
    lane->done = end;
    size->tokens += end - begin;
}

void lanes_pack(Lanes *lanes, const PassInputs *inputs) {
    lanes->size = (PassSize){0};
    for (int64_t i = 0; i < lanes->count; i++)
        if (lanes->lanes[i].job >= 0)
            pack_lane(lanes, i, inputs);
}
