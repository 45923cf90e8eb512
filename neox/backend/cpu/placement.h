// Keeps the ranks of a machine, their threads and their memory on NUMA nodes of their own.
//
// The CPUs that the process may use are put in the order of their nodes, and shared out equally
// among ranks and then threads. Each is confined to the nodes that its share touches, never to a
// core: within a node the kernel balances, so unrelated runs do not collide, and a machine of one
// node is left as it is. This needs one fact from sysfs and one system call, which is too little to
// bring in libnuma or hwloc for.
#ifndef NEOX_BACKEND_CPU_PLACEMENT_H
#define NEOX_BACKEND_CPU_PLACEMENT_H

#include <sched.h>

typedef struct {
    int node_of[CPU_SETSIZE]; // -1 for a CPU that this process may not use
} Topology;

Topology topology_read(void);

// The CPUs of every node that share `index` of `count` touches.
cpu_set_t topology_share(const Topology *topology, int index, int count);

// Places this process as one of `ranks` that share the topology, with so many OpenMP threads. It
// does nothing if OpenMP has been told to bind them, or not to. Memory that is touched afterwards
// is interleaved over the rank's nodes, unless the process has a policy already.
//
// The calling thread may use all of the rank's nodes, and so may whatever it starts.
void placement_apply(const Topology *topology, int rank, int ranks, int threads);

#endif
