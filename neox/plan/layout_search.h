// Finds the ways to lay a run out on a cluster's ranks that fit in their memory.
//
// The global batch stays as it is, so all of them are the same run.
#ifndef NEOX_PLAN_LAYOUT_SEARCH_H
#define NEOX_PLAN_LAYOUT_SEARCH_H

#include "plan/forecast.h"
#include "plan/layout_keys.h"

typedef struct {
    Config config; // shares the original's strings, and is not to be freed
    Forecast forecast;
} Candidate;

typedef struct {
    Candidate *items; // the best for each pair of tensor and pipeline sizes, fastest first
    int64_t count;
    bool any_divides; // whether any layout suits the model and the batch, memory aside
} Candidates;

// The config is as forecast_run needs it, and must outlive the result. The caller frees the items.
Candidates layout_search(const Config *config, int64_t ranks, const Cluster *cluster);

// For a job that has lost ranks: the fastest layout on at most so many, if any fits. It keeps every
// way of saving memory, and all that the run's bits depend on under layout_invariant. Only if
// nothing then fits does it lower the expert-parallel size, or else the micro-batch. Here
// rank_bytes is what a rank has free for its tensors, once its libraries have taken theirs.
bool layout_search_fewer(const Config *config, int64_t ranks, const Cluster *cluster,
                         Candidate *best);

#endif
