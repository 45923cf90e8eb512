// The operations again, as plain loops in double precision: what every back end is checked against.
#ifndef NEOX_BACKEND_CONFORMANCE_REFERENCE_H
#define NEOX_BACKEND_CONFORMANCE_REFERENCE_H

#include "backend/operations.h"

// Every tensor is f64 in host memory, integers too. The Backend argument is unused.
extern const Operations reference_operations;

#endif
