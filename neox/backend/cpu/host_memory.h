// How much memory this process can expect to get.
#ifndef NEOX_BACKEND_CPU_HOST_MEMORY_H
#define NEOX_BACKEND_CPU_HOST_MEMORY_H

#include <stdint.h>

// Linux grants an allocation that is too large, and kills the process when it is used. So this asks
// beforehand: it is the least of the machine's available memory and the limits of the process's
// control groups (version 2), which is how containers and Slurm confine a job.
int64_t host_memory_available(void);

#endif
