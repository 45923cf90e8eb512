#include "comm/comm.h"

#include <stddef.h>

#include "backend/timings.h"
#include "comm/transport.h"

Layout layout_of(const ParallelConfig *parallel) {
    return (Layout){parallel->model_parallel_size, parallel_stages(parallel),
                    parallel_replicas(parallel),
                    parallel->zero_stage > 0 ? max_i64(parallel->mics_shard_size, 0) : 0};
}

Comm comm_describe(Backend *backend, Layout layout, int rank) {
    int per_stage = layout.data * layout.tensor, stage = rank / per_stage;
    int tensor_rank = rank % layout.tensor, data_rank = rank % per_stage / layout.tensor;
    int shards = layout.shards ? layout.shards : layout.data;
    int shard = data_rank % shards, copy = data_rank / shards;
    bool at_an_end = layout.pipeline > 1 && (stage == 0 || stage == layout.pipeline - 1);
    return (Comm){
        backend,
        {
            [GROUP_WORLD] = {rank, per_stage * layout.pipeline, 0},
            [GROUP_TENSOR] = {tensor_rank, layout.tensor, rank - tensor_rank},
            [GROUP_PIPELINE] = {stage, layout.pipeline, rank % per_stage},
            [GROUP_DATA] = {data_rank, layout.data, rank - data_rank * layout.tensor},
            [GROUP_SHARDS] = {shard, shards, rank - shard * layout.tensor},
            [GROUP_COPIES] = {copy, layout.data / shards, rank - copy * shards * layout.tensor},
            [GROUP_ENDS] =
                at_an_end ? (Group){stage > 0, 2, rank % per_stage} : (Group){0, 1, rank},
        },
    };
}

bool comm_connect(Comm *comm, Error *error) {
    if (comm->groups[GROUP_WORLD].size == 1)
        return true;
    comm->transport =
        (comm->backend->is_gpu ? nccl_transport_create : mpi_transport_create)(comm, error);
    return comm->transport != NULL;
}

void comm_close(Comm *comm) {
    if (comm->transport)
        comm->transport->destroy(comm->transport);
    comm->transport = NULL;
}

Tensor comm_share(const Comm *comm, GroupKind group, Tensor whole) {
    int64_t count = tensor_elements(whole) / comm->groups[group].size;
    return tensor_view(whole, comm->groups[group].rank * count, 1, count);
}

// Whether there is anything to do.
static bool prepare(const Comm *comm, Collective *collective) {
    if (collective->kind == ALL_GATHER && !tensor_present(collective->part))
        collective->part = comm_share(comm, collective->group, collective->whole);
    return comm->groups[collective->group].size > 1 && !comm->backend->rehearsing;
}

static void time_collective(const Comm *comm, const Collective *collective) {
    static const char *const kinds[] = {"all_reduce", "reduce_scatter", "all_gather"};
    static const char *const groups[GROUP_COUNT] = {"world",  "tensor", "pipeline", "data",
                                                    "shards", "copies", "ends"};
    timings_enter_collective(comm->backend, kinds[collective->kind], groups[collective->group],
                             tensor_bytes(collective->whole));
}

void comm_run(const Comm *comm, Collective collective) {
    if (!prepare(comm, &collective))
        return;
    time_collective(comm, &collective);
    comm->transport->run(comm->transport, &collective);
    timings_leave(comm->backend);
}

Ticket comm_start(const Comm *comm, Collective collective) {
    if (!prepare(comm, &collective))
        return 0;
    time_collective(comm, &collective);
    Ticket ticket = comm->transport->start(comm->transport, &collective);
    timings_leave(comm->backend);
    return ticket;
}

void comm_wait(const Comm *comm, Ticket ticket) {
    if (!ticket)
        return;
    timings_enter_collective(comm->backend, "wait", NULL, 0);
    comm->transport->wait(comm->transport, ticket);
    timings_leave(comm->backend);
}

void comm_exchange(const Comm *comm, const Transfer *transfers, int count) {
    if (comm->backend->rehearsing)
        return;
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += tensor_bytes(transfers[i].tensor);
    timings_enter_collective(comm->backend, "send_receive", "pipeline", bytes);
    comm->transport->exchange(comm->transport, transfers, count);
    timings_leave(comm->backend);
}
