// The books of one replica's lanes: which job each has, what it has read, and what goes in the next
// pass. It touches no device.
#ifndef NEOX_INFER_LANES_H
#define NEOX_INFER_LANES_H

#include "infer/predictor.h"

typedef struct {
    int64_t job; // or -1
    Request request;
    int64_t done;  // how many of the request's tokens have been through the model
    int32_t *held; // the ids whose keys and values the lane has
    int64_t held_count;
} Lane;

// What a prediction is for.
typedef struct {
    int64_t job, position;
} Wanted;

// The model's inputs, as in Slot and Prediction.
typedef struct {
    int32_t *ids, *lanes, *positions, *document_starts, *chosen;
} PassInputs;

typedef struct {
    PredictionLimits limits;
    int32_t eod;
    Lane *lanes;
    int64_t count; // without a cache there is one, which holds nothing
    PassSize size; // of the pass that was packed last
    Wanted *wanted;
} Lanes;

bool lanes_create(Lanes *lanes, PredictionLimits limits, int32_t eod, Error *error);
void lanes_free(Lanes *lanes); // harmless on {0} and after a failure

// Gives a lane that has nothing left to do its job's next request, or else that of a new job.
void lane_refill(Lane *lane, const Jobs *jobs, int64_t *next_job);

// Fills the next pass, which may be empty, and counts its tokens as done. With inputs of NULL it
// only keeps the books.
void lanes_pack(Lanes *lanes, const PassInputs *inputs);

#endif
