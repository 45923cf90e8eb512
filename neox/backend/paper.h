// A back end on paper, for planning a run on hardware that is not here.
//
// It has no memory and computes nothing. It adds up the work of the operations that it is given,
// and estimates the scratch space that a GPU would want for them. It knows only those of training.
#ifndef NEOX_BACKEND_PAPER_H
#define NEOX_BACKEND_PAPER_H

#include "backend/backend.h"

typedef struct {
    double flops;        // in matrix products and attention
    double memory_bytes; // read and written
    double host_bytes;   // uploaded and downloaded
    double operations;
} PaperWork;

// It holds nothing, and so needs no backend_destroy.
typedef struct {
    Backend backend;
    PaperWork work; // the caller may reset it
} PaperBackend;

// It is not in rehearsal, so that collectives and transfers are carried out, and can be counted.
PaperBackend paper_backend(bool is_gpu);

#endif
