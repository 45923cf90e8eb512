// Collectives over a back end's tensors: through MPI on CPUs, and NCCL on GPUs.
//
// They run one at a time, in the order they were started, each after the back end's work so far.
// Any of them may block until every rank of its group has started it. In a group of one rank, and
// in a dry run, they do nothing. Failures are reported by backend_synchronize.
#ifndef NEOX_COMM_COMM_H
#define NEOX_COMM_COMM_H

#include "backend/backend.h"
#include "config/config.h"

// rank = ((stage * data + data rank) * context + context rank) * tensor + tensor rank, so that a
// machine's ranks share tensors, and then sequences. Context ranks have the same weights and other
// tokens, so wherever weights are divided or gradients reduced, they count as data ranks.
typedef struct {
    int tensor, context, pipeline, data;
    int shards;  // how many neighbouring data ranks divide the state among them; 0 for all
    int experts; // and how many share out each layer's experts
} Layout;

#define ONE_RANK ((Layout){.tensor = 1, .context = 1, .pipeline = 1, .data = 1, .experts = 1})

Layout layout_of(const ParallelConfig *parallel);

typedef enum {
    GROUP_WORLD,
    GROUP_TENSOR,
    GROUP_PIPELINE,
    GROUP_DATA,
    GROUP_SHARDS,    // the data ranks that divide the state
    GROUP_REPLICAS,  // the data ranks that have the same share of it
    GROUP_EMBEDDING, // the first and the last stage; a stage between them is alone
    GROUP_CONTEXT,
    GROUP_EXPERT,       // the data ranks that have each expert once among them
    GROUP_EXPERT_DATA,  // the data ranks that have the same experts; without GROUP_EXPERT, one
    GROUP_DATA_CONTEXT, // the data and context ranks together
    GROUP_SELF,
    GROUP_COUNT
} GroupKind;

typedef struct {
    int rank, size;
    int color, stride; // as ranks of the job: its first member, and the distance to the next
} Group;

typedef struct {
    Backend *backend;
    Group groups[GROUP_COUNT];
    struct Transport *transport; // NULL in a job of one
    struct WarmUp *warm_up;      // NULL unless the transport is NCCL
} Comm;

// The groups of one rank of a layout, connected to nothing: enough to plan with.
Comm comm_describe(Backend *backend, Layout layout, int rank);

// Whether this is the one rank that speaks for its replica's part of a pipeline stage.
static inline bool comm_leads_stage(const Comm *comm) {
    return comm->groups[GROUP_TENSOR].rank == 0 && comm->groups[GROUP_CONTEXT].rank == 0;
}

static inline bool comm_is_whole_stage(const Comm *comm) {
    return comm->groups[GROUP_WORLD].size == comm->groups[GROUP_PIPELINE].size;
}

// Collective: connects this rank's groups.
bool comm_connect(Comm *comm, Error *error);
void comm_close(Comm *comm); // harmless on {0}

// Collective: runs each collective of the last dry run once, so that NCCL takes its memory before
// the caller asks how much is free. It does nothing if there is too little even for that.
bool comm_warm_up(const Comm *comm, Error *error);

typedef enum {
    ALL_REDUCE,     // each rank's `whole` becomes the sum of all of them
    REDUCE_SCATTER, // its own share of `whole` does, and the rest is left undefined
    ALL_GATHER,     // `whole` becomes every rank's `part`, in order
} CollectiveKind;

typedef struct {
    CollectiveKind kind;
    GroupKind group;
    Tensor whole; // shares are equal runs of its elements
    Tensor part;  // to gather from; if left out, the rank's own share of `whole`
} Collective;

// Work that is queued later sees its result.
void comm_run(const Comm *comm, Collective collective);

// The same in two halves, between which its tensors must be left alone. Ticket 0 is always done.
typedef int64_t Ticket;
Ticket comm_start(const Comm *comm, Collective collective);
void comm_wait(const Comm *comm, Ticket ticket);

// For a collective whose result is wanted an operation or two later. On a GPU it overlaps those. On
// a CPU it would only take their core, and so it is done before this returns.
Ticket comm_start_brief(const Comm *comm, Collective collective);

static inline bool comm_overlaps_brief(const Comm *comm) {
    return comm->backend->is_gpu;
}

typedef struct {
    bool is_send;
    int peer; // in the group
    Tensor tensor;
} Transfer;

// All at once. A send ends only when it is received; between two ranks they are matched in order.
// Empty ones are passed over, and those from a rank to itself, which must be of floats, are copies.
// Like a brief collective, they go on in the background on a GPU.
Ticket comm_start_exchange(const Comm *comm, GroupKind group, const Transfer *transfers, int count);

// On a CPU only those between pipeline stages do, and only if a stage is one rank. The collectives
// and votes of a larger stage would wait behind them.
static inline bool comm_overlaps_transfers(const Comm *comm) {
    return comm->backend->is_gpu || comm_is_whole_stage(comm);
}

// Collective: rank r's share p of `sent` becomes rank p's share r of `received`.
Ticket comm_start_all_to_all(const Comm *comm, GroupKind group, Tensor received, Tensor sent);

// Collective: whether any rank of this pipeline stage, or of the job, votes yes. These are between
// the hosts, and do not wait for a GPU.
bool comm_any_in_stage(const Comm *comm, bool vote);
bool comm_any(const Comm *comm, bool vote);

// backend_synchronize, where the back end may have collectives still to do.
bool comm_synchronize(const Comm *comm, Error *error);

// This rank's share of a tensor's elements, as one row.
Tensor comm_share(const Comm *comm, GroupKind group, Tensor whole);

#endif
