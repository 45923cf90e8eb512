// Where a back end's time goes: by phase of the step, by operation, and moment by moment.
//
// Timing waits for the device around whatever is timed, which slows a GPU. So it is switched on
// for chosen steps only; while it is off, timings_enter and timings_leave do nothing.
#ifndef NEOX_BACKEND_TIMINGS_H
#define NEOX_BACKEND_TIMINGS_H

#include <stddef.h>

#include "backend/backend.h"

typedef enum {
    PHASE_DATA,
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_OPTIMIZER,
    PHASE_COMMUNICATION,
    PHASE_COUNT
} Phase;

const char *phase_name(Phase phase);

// Its strings are never freed.
typedef struct {
    const char *category, *name;
    const char *group; // of ranks, for a collective; otherwise NULL
    int64_t bytes;
    double began, ended; // by clock_seconds
} TimedSpan;

typedef enum {
    TIME_PHASES = 1,
    TIME_OPERATIONS = 2, // for timings_log_operations; nothing is replayed meanwhile
    TIME_SPANS = 4,      // keep each phase, operation and collective
} TimingFlag;

// What was timed since timings_start.
typedef struct {
    double seconds[PHASE_COUNT]; // a phase within another counts only for itself
    const TimedSpan *spans;      // they last until the next timings_start
    size_t span_count;
} Timed;

typedef struct Timings Timings;

Timings *timings_create(Backend *backend);
void timings_free(Timings *timings); // harmless on NULL; call it before the back end is destroyed

// `flags` is a sum of TimingFlags, and 0 stops timing. Not between an enter and its leave.
void timings_start(Timings *timings, int flags);
Timed timings_read(const Timings *timings);

// Logs a table of all the operations that TIME_OPERATIONS has seen, if there are any.
void timings_log_operations(const Timings *timings);

// These mark out the work. Each enter has its leave, and they nest.
void timings_enter(Backend *backend, Phase phase);
void timings_enter_collective(Backend *backend, const char *name, const char *group, int64_t bytes);
void timings_leave(Backend *backend);

// Whether each operation has to be called, rather than replayed from a recording.
bool timings_watch_operations(const Backend *backend);

#endif
