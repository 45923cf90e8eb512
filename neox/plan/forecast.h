// What a run would cost, found by running its own code with no memory and no other ranks behind it.
//
// Weights, gradients, optimizer state, activations and bytes sent are exactly the run's. So is a
// CPU's scratch. A GPU's scratch, the overhead and the time are estimates.
#ifndef NEOX_PLAN_FORECAST_H
#define NEOX_PLAN_FORECAST_H

#include "backend/memory_plan.h"
#include "base/error.h"
#include "plan/cluster.h"

typedef enum {
    TRAFFIC_DATA,
    TRAFFIC_TENSOR,
    TRAFFIC_PIPELINE,
    TRAFFIC_CONTEXT,
    TRAFFIC_EXPERT,
    TRAFFIC_COUNT
} Traffic;

typedef struct {
    // Of the rank that needs the most.
    int stage;
    MemoryPlan memory;
    int64_t overhead;   // the program, its libraries and their buffers
    int64_t snapshot;   // to save from, in host memory
    int64_t peak_bytes; // those together, but on a GPU without the snapshot

    bool releases_weights; // ZeRO 3 would keep them live, but the cluster's memory is too short

    int64_t offloaded_bytes;          // in host memory, for the rank with the most
    double bytes_sent[TRAFFIC_COUNT]; // in a step; each for the rank that sends the most
    double bubble;  // the share of a step that the pipeline's schedule leaves idle
    double seconds; // of a step, on cluster_gpu
} Forecast;

// The config has its vocabulary, seq_length, ranks and batch. As soon as a rank is found to need
// more than `limit` bytes, the rest is left undone.
Forecast forecast_run(const Config *config, const Cluster *cluster, int64_t limit);

int64_t forecast_overhead(const Config *config, bool is_gpu);

typedef struct {
    int64_t parameters, trainable;
    int64_t active; // all but those of the experts that a token does not go to
    double flops_per_token;
} ModelSize;

ModelSize forecast_model(const Config *config);

#endif
