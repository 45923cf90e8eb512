// With OMP_PROC_BIND or OMP_PLACES, OpenMP binds a program's first thread to one place as it
// starts. Every thread and process that this one begins would be confined there too.
#ifndef NEOX_BASE_AFFINITY_H
#define NEOX_BASE_AFFINITY_H

#include <omp.h>
#include <sched.h>

// For such a thread or process: lets it run on any of OpenMP's places.
static inline void affinity_leave_place(void) {
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int place = 0; place < omp_get_num_places(); place++) {
        int cpus[CPU_SETSIZE], count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            return;
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++)
            CPU_SET(cpus[i], &all);
    }
    if (CPU_COUNT(&all) > 0)
        sched_setaffinity(0, sizeof all, &all);
}

#endif
