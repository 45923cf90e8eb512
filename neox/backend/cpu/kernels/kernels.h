// What every file of this folder starts from.
//
// The folder is compiled once per instruction set, with KERNEL_SET naming it. KERNEL(name) gives
// each copy of a function a name of its own.
#ifndef NEOX_BACKEND_CPU_KERNELS_KERNELS_H
#define NEOX_BACKEND_CPU_KERNELS_KERNELS_H

#include "backend/cpu/kernels/vector.h"
#include "backend/cpu/tasks.h"

#define KERNEL(name) KERNEL_EXPAND(name, KERNEL_SET)
#define KERNEL_EXPAND(name, set) KERNEL_JOIN(name, set)
#define KERNEL_JOIN(name, set) name##_##set

#define DECLARE_KERNEL(name, Description) void KERNEL(name)(Backend *, const Description *);
BACKEND_OPERATIONS(DECLARE_KERNEL)

#endif
