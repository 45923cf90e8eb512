// Where a back end's time goes, by operation.
#ifndef NEOX_BACKEND_TIMINGS_H
#define NEOX_BACKEND_TIMINGS_H

#include "backend/backend.h"

// From now on each operation is waited for and timed, and nothing is replayed. Harmless if
// repeated.
void timings_start(Backend *backend);

// Logs the table and stops timing; nothing, if timing never started.
void timings_finish(Backend *backend);

#endif
