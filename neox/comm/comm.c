#include "comm/comm.h"

#include <stdlib.h>

#include "backend/timings.h"
#include "base/memory.h"
#include "comm/job.h"
#include "comm/transport.h"
#include "comm/warm_up.h"
#include "comm/watchdog.h"

static const struct {
    const char *name, *purpose; // for a trace, and for a rank that has waited too long
} groups[GROUP_COUNT] = {
    [GROUP_WORLD] = {"world", "the sum of the loss"},
    [GROUP_TENSOR] = {"tensor", "its tensor-parallel group"},
    [GROUP_PIPELINE] = {"pipeline", "a transfer between pipeline stages"},
    [GROUP_DATA] = {"data", "its data-parallel group"},
    [GROUP_SHARDS] = {"shards", "gradients or weights from its data-parallel group"},
    [GROUP_REPLICAS] = {"copies", "gradients from the other shard groups"},
    [GROUP_EMBEDDING] = {"ends", "the tied embedding's gradient"},
    [GROUP_CONTEXT] = {"context", "its context-parallel group"},
    [GROUP_EXPERT] = {"expert", "its expert-parallel group"},
    [GROUP_EXPERT_DATA] = {"expert_data", "the other ranks that have its experts"},
    [GROUP_DATA_CONTEXT] = {"data_context", "gradients from its data-parallel group"},
};

Layout layout_of(const ParallelConfig *parallel) {
    return (Layout){.tensor = parallel->model_parallel_size,
                    .context = parallel->context_parallel_size,
                    .pipeline = parallel_stages(parallel),
                    .data = parallel_replicas(parallel),
                    .shards = parallel->zero_stage > 0 ? max_i64(parallel->mics_shard_size, 0) : 0,
                    .experts = parallel->moe_expert_parallel_size};
}

static Group group_of(int rank, int size, int stride) {
    int member = rank / stride % size;
    return (Group){.rank = member, .size = size, .color = rank - member * stride, .stride = stride};
}

Comm comm_describe(Backend *backend, Layout layout, int rank) {
    int tensor = layout.tensor, copies = layout.data * layout.context;
    int per_stage = copies * tensor, stage = rank / per_stage;
    int shards = layout.shards ? layout.shards : copies, experts = layout.experts;
    bool at_an_end = layout.pipeline > 1 && (stage == 0 || stage == layout.pipeline - 1);
    return (Comm){
        backend,
        {
            [GROUP_WORLD] = group_of(rank, per_stage * layout.pipeline, 1),
            [GROUP_TENSOR] = group_of(rank, tensor, 1),
            [GROUP_PIPELINE] = group_of(rank, layout.pipeline, per_stage),
            [GROUP_DATA] = group_of(rank, layout.data, layout.context * tensor),
            [GROUP_SHARDS] = group_of(rank, shards, tensor),
            [GROUP_REPLICAS] = group_of(rank, copies / shards, shards * tensor),
            [GROUP_EMBEDDING] = at_an_end ? (Group){stage > 0, 2, rank % per_stage,
                                                    (layout.pipeline - 1) * per_stage}
                                          : (Group){0, 1, rank},
            [GROUP_CONTEXT] = group_of(rank, layout.context, tensor),
            [GROUP_EXPERT] = group_of(rank, experts, tensor),
            [GROUP_EXPERT_DATA] =
                group_of(rank, experts > 1 ? copies / experts : 1, experts * tensor),
            [GROUP_DATA_CONTEXT] = group_of(rank, copies, tensor),
            [GROUP_SELF] = group_of(rank, 1, 1),
        },
    };
}

static void wait_on(const Comm *comm, GroupKind kind, const char *what) {
    Group group = comm->groups[kind];
    watchdog_begin_wait(what, (Ranks){group.color, group.stride, group.size});
}

bool comm_connect(Comm *comm, Error *error) {
    if (comm->groups[GROUP_WORLD].size == 1)
        return true;
    job_divide(comm->groups[GROUP_WORLD].size / comm->groups[GROUP_PIPELINE].size);
    wait_on(comm, GROUP_WORLD, "the groups to connect");
    comm->transport =
        (comm->backend->is_gpu ? nccl_transport_create : mpi_transport_create)(comm, error);
    watchdog_end_wait();
    if (comm->transport && comm->backend->is_gpu)
        comm->warm_up = warm_up_create();
    return comm->transport != NULL;
}

bool comm_warm_up(const Comm *comm, Error *error) {
    return !comm->warm_up || warm_up_run(comm->warm_up, comm, error);
}

void comm_close(Comm *comm) {
    if (!comm->transport)
        return;
    wait_on(comm, GROUP_WORLD, "the groups to close");
    comm->transport->destroy(comm->transport);
    watchdog_end_wait();
    comm->transport = NULL;
    warm_up_free(comm->warm_up);
    comm->warm_up = NULL;
}

Tensor comm_share(const Comm *comm, GroupKind group, Tensor whole) {
    int64_t count = tensor_elements(whole) / comm->groups[group].size;
    return tensor_view(whole, comm->groups[group].rank * count, 1, count);
}

// Whether there is anything to do.
static bool prepare(const Comm *comm, Collective *collective) {
    if (collective->kind == ALL_GATHER && !tensor_present(collective->part))
        collective->part = comm_share(comm, collective->group, collective->whole);
    if (comm->groups[collective->group].size == 1)
        return false;
    if (comm->backend->dry_run && comm->warm_up)
        warm_up_note(comm->warm_up, collective);
    return !comm->backend->dry_run;
}

// Around whatever may block. The limit on waiting is outermost, since timing waits for the device.
static void begin_collective(const Comm *comm, const Collective *collective) {
    static const char *const kinds[] = {"all_reduce", "reduce_scatter", "all_gather"};
    wait_on(comm, collective->group, groups[collective->group].purpose);
    timings_enter_collective(comm->backend, kinds[collective->kind], groups[collective->group].name,
                             tensor_bytes(collective->whole));
}

static void end_collective(const Comm *comm) {
    timings_leave(comm->backend);
    watchdog_end_wait();
}

void comm_run(const Comm *comm, Collective collective) {
    if (!prepare(comm, &collective))
        return;
    begin_collective(comm, &collective);
    comm->transport->run(comm->transport, &collective);
    end_collective(comm);
}

Ticket comm_start(const Comm *comm, Collective collective) {
    if (!prepare(comm, &collective))
        return 0;
    begin_collective(comm, &collective);
    Ticket ticket = comm->transport->start(comm->transport, &collective);
    end_collective(comm);
    return ticket;
}

Ticket comm_start_brief(const Comm *comm, Collective collective) {
    if (comm_overlaps_brief(comm))
        return comm_start(comm, collective);
    comm_run(comm, collective);
    return 0;
}

// The host itself waits only on a CPU, where every ticket is data parallelism's, or else every
// one the pipeline's.
void comm_wait(const Comm *comm, Ticket ticket) {
    if (!ticket)
        return;
    GroupKind kind = comm_is_whole_stage(comm) ? GROUP_PIPELINE : GROUP_SHARDS;
    wait_on(comm, kind, groups[kind].purpose);
    timings_enter_collective(comm->backend, "wait", NULL, 0);
    comm->transport->wait(comm->transport, ticket);
    end_collective(comm);
}

// A stage waits for its two neighbours at most.
static void wait_for_transfers(const Comm *comm, GroupKind kind, const Transfer *transfers,
                               int count) {
    if (kind != GROUP_PIPELINE) {
        wait_on(comm, kind, groups[kind].purpose);
        return;
    }
    Group pipeline = comm->groups[GROUP_PIPELINE];
    int first = transfers[0].peer, other = first;
    for (int i = 0; i < count; i++)
        other = transfers[i].peer == first ? other : transfers[i].peer;
    watchdog_begin_wait(groups[kind].purpose,
                        (Ranks){pipeline.color + first * pipeline.stride,
                                (other - first) * pipeline.stride, 1 + (other != first)});
}

// The rank's sends to itself, each into the next of its receives from itself.
static void copy_own(const Comm *comm, int own, const Transfer *transfers, int count) {
    const Transfer *receive = transfers;
    for (const Transfer *send = transfers; send < transfers + count; send++) {
        int64_t elements = tensor_elements(send->tensor);
        if (!send->is_send || send->peer != own || elements == 0)
            continue;
        while (receive->is_send || receive->peer != own || tensor_elements(receive->tensor) == 0)
            receive++;
        Copy copy = {.destination = {(receive++)->tensor},
                     .source = {send->tensor},
                     .blocks = 1,
                     .rows = 1,
                     .columns = elements};
        comm->backend->run->copy(comm->backend, &copy);
    }
}

Ticket comm_start_exchange(const Comm *comm, GroupKind group, const Transfer *transfers,
                           int count) {
    if (comm->backend->dry_run) {
        if (comm->warm_up && group != GROUP_PIPELINE)
            warm_up_note_exchange(comm->warm_up, group);
        return 0;
    }
    int own = comm->groups[group].rank, remote_count = 0;
    copy_own(comm, own, transfers, count);
    Transfer *remote = memory_new(count, sizeof *remote);
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        if (transfers[i].peer == own || tensor_elements(transfers[i].tensor) == 0)
            continue;
        remote[remote_count++] = transfers[i];
        bytes += tensor_bytes(transfers[i].tensor);
    }
    Ticket ticket = 0;
    if (remote_count > 0) {
        wait_for_transfers(comm, group, remote, remote_count);
        timings_enter_collective(comm->backend, "send_receive", groups[group].name, bytes);
        ticket = comm->transport->exchange(comm->transport, group, remote, remote_count);
        end_collective(comm);
    }
    free(remote);
    return ticket;
}

Ticket comm_start_all_to_all(const Comm *comm, GroupKind group, Tensor received, Tensor sent) {
    int ranks = comm->groups[group].size;
    Transfer *transfers = transport_list_all_to_all(ranks, received, sent);
    Ticket ticket = comm_start_exchange(comm, group, transfers, 2 * ranks);
    free(transfers);
    return ticket;
}

// Only one thread at a time may call MPI.
static void make_way_for_vote(const Comm *comm) {
    if (!comm->transport || !comm->transport->leave_mpi)
        return;
    wait_on(comm, GROUP_SHARDS, groups[GROUP_SHARDS].purpose);
    comm->transport->leave_mpi(comm->transport);
    watchdog_end_wait();
}

bool comm_any_in_stage(const Comm *comm, bool vote) {
    if (comm_is_whole_stage(comm))
        return vote;
    make_way_for_vote(comm);
    return job_any_in_part(vote);
}

bool comm_any(const Comm *comm, bool vote) {
    make_way_for_vote(comm);
    int64_t votes = vote;
    job_sum(&votes, 1);
    return votes > 0;
}

bool comm_synchronize(const Comm *comm, Error *error) {
    if (comm->transport)
        wait_on(comm, GROUP_WORLD, "its device to finish the step's collectives");
    bool ok = backend_synchronize(comm->backend, error);
    watchdog_end_wait();
    return ok;
}
