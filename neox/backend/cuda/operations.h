// The CUDA back end's table of operations.
#ifndef NEOX_BACKEND_CUDA_OPERATIONS_H
#define NEOX_BACKEND_CUDA_OPERATIONS_H

#include "backend/operations.h"

extern const Operations cuda_operations;

#endif
