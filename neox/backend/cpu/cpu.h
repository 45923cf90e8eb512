// The CPU back end, on as many threads as OpenMP offers. Only frozen weights are kept below fp32.
//
// The code in kernels/ is compiled once for each instruction set, and one is chosen at run time.
#ifndef NEOX_BACKEND_CPU_CPU_H
#define NEOX_BACKEND_CPU_CPU_H

#include "backend/backend.h"

// The instruction sets that this processor can run, best first; NULL past the last.
const char *cpu_instruction_set(int index);

// With NULL, uses the set that the variable NEOX_CPU_KERNELS names, or else the best.
// NEOX_CPU_BF16 likewise overrides how bf16 matmuls are made.
Backend *cpu_backend_create(const char *instruction_set, Error *error);

#endif
