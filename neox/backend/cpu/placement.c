// All of this is for speed alone, so a call that a container forbids is passed over.
#include "backend/cpu/placement.h"

#include <glob.h>
#include <linux/mempolicy.h>
#include <omp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"

typedef cpu_set_t NodeSet; // the kernel's masks of nodes and of CPUs have one form

// A kernel without NUMA has no such link.
static int node_of_cpu(int cpu) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/sys/devices/system/cpu/cpu%d/node[0-9]*", cpu);
    glob_t found = {0};
    bool has_link = glob(pattern, 0, NULL, &found) == 0;
    long node = has_link ? strtol(strrchr(found.gl_pathv[0], '/') + strlen("/node"), NULL, 10) : 0;
    globfree(&found);
    return (int)min_i64(node, CPU_SETSIZE - 1);
}

Topology topology_read(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        CPU_ZERO(&allowed);
    Topology topology;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        topology.node_of[cpu] = CPU_ISSET(cpu, &allowed) ? node_of_cpu(cpu) : -1;
    return topology;
}

static NodeSet nodes_of_share(const Topology *topology, int64_t index, int64_t count) {
    int64_t sizes[CPU_SETSIZE] = {0}, total = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (topology->node_of[cpu] >= 0)
            sizes[topology->node_of[cpu]]++, total++;
    int64_t first = index * total / count, end = divide_up((index + 1) * total, count);
    NodeSet nodes;
    CPU_ZERO(&nodes);
    for (int64_t node = 0, before = 0; node < CPU_SETSIZE; before += sizes[node++])
        if (max_i64(first, before) < min_i64(end, before + sizes[node]))
            CPU_SET(node, &nodes);
    return nodes;
}

cpu_set_t topology_share(const Topology *topology, int index, int count) {
    NodeSet nodes = nodes_of_share(topology, index, count);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (topology->node_of[cpu] >= 0 && CPU_ISSET(topology->node_of[cpu], &nodes))
            CPU_SET(cpu, &cpus);
    return cpus;
}

// A policy is a thread's own, and governs the pages that it is the first to touch.
static void interleave_memory(const NodeSet *nodes) {
    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) == 0 && policy == MPOL_DEFAULT)
        syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, nodes, CPU_SETSIZE + 1UL);
}

void placement_apply(const Topology *topology, int rank, int ranks, int threads) {
    NodeSet all = nodes_of_share(topology, 0, 1), own = nodes_of_share(topology, rank, ranks);
    if (CPU_COUNT(&all) < 2 || getenv("OMP_PROC_BIND") ||
        omp_get_proc_bind() != omp_proc_bind_false)
        return;
    // A few threads do better together, wherever the kernel finds room for them.
    cpu_set_t cpus = topology_share(topology, 0, 1);
    bool spreads = CPU_COUNT(&own) > 1 && threads > 1 && 2 * ranks * threads >= CPU_COUNT(&cpus);
#pragma omp parallel num_threads(threads) private(cpus)
    {
        int thread = omp_get_thread_num();
        cpus = spreads && thread > 0
                   ? topology_share(topology, rank * threads + thread, ranks * threads)
                   : topology_share(topology, rank, ranks);
        sched_setaffinity(0, sizeof cpus, &cpus);
        if (spreads)
            interleave_memory(&own);
    }
}
