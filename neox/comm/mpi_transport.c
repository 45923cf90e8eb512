// Collectives on host memory. MPI makes progress only inside its own calls, so those that should
// overlap the computation are handed to a thread, which plays the part of a GPU's second stream.
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/affinity.h"
#include "base/memory.h"
#include "base/span.h"
#include "comm/transport.h"

enum {
    PIECE_BYTES = 1 << 20, // bounds MPI's buffers and counts, and stays in cache
    QUEUE_LENGTH = 256,
    LARGE_COUNT = 1 << 20,
    SHORTEST_NAP = 100 * 1000, // nanoseconds
    LONGEST_NAP = 8 * 1000 * 1000,
};

enum {
    TAG_TENSOR,
    TAG_READY, // an empty message: its sender has posted its side of a transfer
};

// For the thread: a collective, or else transfers between pipeline stages, which it frees.
typedef struct {
    Collective collective;
    Transfer *transfers;
    int count;
} Task;

typedef struct {
    Transport transport;
    Group groups[GROUP_COUNT];
    MPI_Comm communicators[GROUP_COUNT];
    MPI_Op sum_bfloat16, sum_float16;
    void *incoming; // one piece
    bool overlaps_transfers;

    pthread_t thread;
    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    Task queue[QUEUE_LENGTH];
    Ticket started, finished, awaited;
    bool closing;
} Mpi;

static MPI_Datatype type_of(Tensor tensor) {
    return tensor.dtype == DTYPE_F64   ? MPI_DOUBLE
           : tensor.dtype == DTYPE_F32 ? MPI_FLOAT
           : tensor.dtype == DTYPE_I32 ? MPI_INT32_T
                                       : MPI_UINT16_T;
}

// MPI has no 16-bit floats. Like NCCL's rings, these round after every addition.
static void add_narrow(DType dtype, const uint16_t *addend, uint16_t *total, int count) {
    float left[1024], right[1024];
    for (int first = 0; first < count; first += COUNT_OF(left)) {
        int64_t length = min_i64(COUNT_OF(left), count - first);
        dtype_widen(dtype, addend + first, left, length);
        dtype_widen(dtype, total + first, right, length);
        for (int64_t i = 0; i < length; i++)
            left[i] += right[i];
        dtype_narrow(dtype, left, total + first, length);
    }
}

// NOLINTBEGIN(readability-non-const-parameter): MPI_User_function has no const
static void add_bfloat16(void *addend, void *total, int *count, MPI_Datatype *type) {
    (void)type;
    add_narrow(DTYPE_BF16, addend, total, *count);
}

static void add_float16(void *addend, void *total, int *count, MPI_Datatype *type) {
    (void)type;
    add_narrow(DTYPE_F16, addend, total, *count);
}
// NOLINTEND(readability-non-const-parameter)

static MPI_Op sum_of(const Mpi *mpi, Tensor tensor) {
    return tensor.dtype == DTYPE_BF16  ? mpi->sum_bfloat16
           : tensor.dtype == DTYPE_F16 ? mpi->sum_float16
                                       : MPI_SUM;
}

static void *element(Tensor tensor, int64_t index) {
    return (void *)tensor_view(tensor, index, 0, 0).address;
}

static void all_reduce(Mpi *mpi, const Collective *collective) {
    Tensor whole = collective->whole;
    int64_t piece = PIECE_BYTES / dtype_size(whole.dtype);
    for (int64_t first = 0; first < tensor_elements(whole); first += piece)
        MPI_Allreduce(MPI_IN_PLACE, element(whole, first),
                      (int)min_i64(piece, tensor_elements(whole) - first), type_of(whole),
                      sum_of(mpi, whole), mpi->communicators[collective->group]);
}

// Shares travel round a ring, and are added to or kept at each rank. MPI's own reduce-scatter would
// allocate a copy of the whole tensor, which is the memory that sharding sets out to save.
static void pass_round_ring(Mpi *mpi, const Collective *collective) {
    Group group = mpi->groups[collective->group];
    Tensor whole = collective->whole;
    bool adding = collective->kind == REDUCE_SCATTER;
    int64_t share = tensor_elements(whole) / group.size;
    int64_t piece = PIECE_BYTES / dtype_size(whole.dtype);
    int next = (group.rank + 1) % group.size, previous = (group.rank + group.size - 1) % group.size;
    for (int64_t first = 0; first < share; first += piece) {
        int count = (int)min_i64(piece, share - first), sent = adding ? previous : group.rank;
        for (int hop = 1; hop < group.size; hop++) {
            int received = (sent + group.size - 1) % group.size;
            void *destination = element(whole, received * share + first);
            MPI_Sendrecv(element(whole, sent * share + first), count, type_of(whole), next,
                         TAG_TENSOR, adding ? mpi->incoming : destination, count, type_of(whole),
                         previous, TAG_TENSOR, mpi->communicators[collective->group],
                         MPI_STATUS_IGNORE);
            if (adding)
                MPI_Reduce_local(mpi->incoming, destination, count, type_of(whole),
                                 sum_of(mpi, whole));
            sent = received;
        }
    }
}

static void perform(Mpi *mpi, const Collective *collective) {
    if (collective->kind == ALL_GATHER) {
        Tensor part = collective->part;
        void *own =
            element(collective->whole, mpi->groups[collective->group].rank * tensor_elements(part));
        if (own != element(part, 0))
            memcpy(own, element(part, 0), tensor_bytes(part));
    }
    (collective->kind == ALL_REDUCE ? all_reduce : pass_round_ring)(mpi, collective);
}

// Sends are synchronous even when they are small, so that a schedule that could deadlock always
// does.
static void post(Transfer transfer, MPI_Comm communicator, MPI_Request *request) {
    // Counts are ints, which a whole tensor's elements could overflow.
    Tensor tensor = transfer.tensor;
    int64_t elements = tensor_elements(tensor);
    MPI_Datatype parts[2] = {MPI_DATATYPE_NULL, type_of(tensor)}, whole;
    MPI_Type_contiguous(LARGE_COUNT, type_of(tensor), &parts[0]);
    int lengths[2] = {(int)(elements / LARGE_COUNT), (int)(elements % LARGE_COUNT)};
    MPI_Aint offsets[2] = {0, (elements - lengths[1]) * dtype_size(tensor.dtype)};
    MPI_Type_create_struct(2, lengths, offsets, parts, &whole);
    MPI_Type_commit(&whole);
    if (transfer.is_send)
        MPI_Issend(element(tensor, 0), 1, whole, transfer.peer, TAG_TENSOR, communicator, request);
    else
        MPI_Irecv(element(tensor, 0), 1, whole, transfer.peer, TAG_TENSOR, communicator, request);
    MPI_Type_free(&whole);
    MPI_Type_free(&parts[0]);
}

static bool is_complete(MPI_Request *request) {
    int complete;
    MPI_Test(request, &complete, MPI_STATUS_IGNORE);
    return complete;
}

// False, at once, if the rank has nothing to do but wait for the thread.
static bool nap(Mpi *mpi, long nanoseconds) {
    const long second = 1000L * 1000 * 1000;
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end = (struct timespec){end.tv_sec + (end.tv_nsec + nanoseconds) / second,
                            (end.tv_nsec + nanoseconds) % second};
    pthread_mutex_lock(&mpi->lock);
    bool is_awaited = mpi->awaited > mpi->finished;
    if (!is_awaited)
        pthread_cond_clockwait(&mpi->changed, &mpi->lock, CLOCK_MONOTONIC, &end);
    pthread_mutex_unlock(&mpi->lock);
    return !is_awaited;
}

// The other stage may be a whole pass away, and MPI would spin until then, on a core that is
// computing. So the thread naps, except while a transfer has both of its sides.
static void transfer_in_background(Mpi *mpi, const Transfer *transfers, int count) {
    MPI_Comm communicator = mpi->communicators[GROUP_PIPELINE];
    MPI_Request *tensors = memory_new(count, 3 * sizeof(MPI_Request));
    MPI_Request *peers_ready = tensors + count, *own_ready = peers_ready + count;
    for (int i = 0; i < count; i++) {
        post(transfers[i], communicator, &tensors[i]);
        MPI_Irecv(NULL, 0, MPI_BYTE, transfers[i].peer, TAG_READY, communicator, &peers_ready[i]);
        MPI_Isend(NULL, 0, MPI_BYTE, transfers[i].peer, TAG_READY, communicator, &own_ready[i]);
    }
    for (long length = SHORTEST_NAP;;) {
        int met = 0, moving = 0;
        for (int i = 0; i < count; i++) {
            bool has_peer = is_complete(&peers_ready[i]);
            met += has_peer;
            moving += has_peer && !is_complete(&tensors[i]);
        }
        if (met == count || (!moving && !nap(mpi, length)))
            break;
        length = moving ? length : min_i64(length + length / 4, LONGEST_NAP);
    }
    MPI_Waitall(3 * count, tensors, MPI_STATUSES_IGNORE);
    free(tensors);
}

static void *serve(void *context) {
    Mpi *mpi = context;
    affinity_leave_place();
    pthread_mutex_lock(&mpi->lock);
    while (!mpi->closing) {
        if (mpi->finished == mpi->started) {
            pthread_cond_wait(&mpi->changed, &mpi->lock);
            continue;
        }
        Task task = mpi->queue[mpi->finished % QUEUE_LENGTH];
        pthread_mutex_unlock(&mpi->lock);
        if (task.transfers)
            transfer_in_background(mpi, task.transfers, task.count);
        else
            perform(mpi, &task.collective);
        free(task.transfers);
        pthread_mutex_lock(&mpi->lock);
        mpi->finished++;
        pthread_cond_broadcast(&mpi->changed);
    }
    pthread_mutex_unlock(&mpi->lock);
    return NULL;
}

static void wait_for(Transport *transport, Ticket ticket) {
    Mpi *mpi = (Mpi *)transport;
    pthread_mutex_lock(&mpi->lock);
    mpi->awaited = ticket;
    if (mpi->finished < ticket)
        pthread_cond_broadcast(&mpi->changed);
    while (mpi->finished < ticket)
        pthread_cond_wait(&mpi->changed, &mpi->lock);
    pthread_mutex_unlock(&mpi->lock);
}

static Ticket enqueue(Mpi *mpi, Task task) {
    wait_for(&mpi->transport, mpi->started - QUEUE_LENGTH + 1);
    pthread_mutex_lock(&mpi->lock);
    mpi->queue[mpi->started++ % QUEUE_LENGTH] = task;
    pthread_cond_broadcast(&mpi->changed);
    pthread_mutex_unlock(&mpi->lock);
    return mpi->started;
}

static Ticket start(Transport *transport, const Collective *collective) {
    return enqueue((Mpi *)transport, (Task){*collective});
}

static void run(Transport *transport, const Collective *collective) {
    Mpi *mpi = (Mpi *)transport;
    wait_for(transport, mpi->started);
    perform(mpi, collective);
}

static Ticket exchange(Transport *transport, GroupKind group, const Transfer *transfers,
                       int count) {
    Mpi *mpi = (Mpi *)transport;
    if (group == GROUP_PIPELINE && mpi->overlaps_transfers) {
        Transfer *copy = memory_new(count, sizeof *copy);
        memcpy(copy, transfers, count * sizeof *copy);
        return enqueue(mpi, (Task){.transfers = copy, .count = count});
    }
    wait_for(transport, mpi->started);
    MPI_Request *requests = memory_new(count, sizeof(MPI_Request));
    for (int i = 0; i < count; i++)
        post(transfers[i], mpi->communicators[group], &requests[i]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    free(requests);
    return 0;
}

static void leave_mpi(Transport *transport) {
    wait_for(transport, ((Mpi *)transport)->started);
}

// The communicators are left to MPI_Finalize: freeing one is a collective, and this rank may be
// failing alone.
static void destroy(Transport *transport) {
    Mpi *mpi = (Mpi *)transport;
    pthread_mutex_lock(&mpi->lock);
    mpi->closing = true;
    pthread_cond_broadcast(&mpi->changed);
    pthread_mutex_unlock(&mpi->lock);
    pthread_join(mpi->thread, NULL);
    MPI_Op_free(&mpi->sum_bfloat16);
    MPI_Op_free(&mpi->sum_float16);
    free(mpi->incoming);
    free(mpi);
}

Transport *mpi_transport_create(const Comm *comm, Error *error) {
    Mpi *mpi = memory_new(1, sizeof *mpi);
    *mpi = (Mpi){{.run = run,
                  .start = start,
                  .wait = wait_for,
                  .exchange = exchange,
                  .destroy = destroy,
                  .leave_mpi = leave_mpi},
                 .overlaps_transfers = comm_overlaps_transfers(comm),
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .changed = PTHREAD_COND_INITIALIZER};
    for (int kind = 0; kind < GROUP_COUNT; kind++) {
        Group group = mpi->groups[kind] = comm->groups[kind];
        if (transport_needs_group(comm->groups, kind))
            MPI_Comm_split(MPI_COMM_WORLD, group.color, group.rank, &mpi->communicators[kind]);
    }
    int status = pthread_create(&mpi->thread, NULL, serve, mpi);
    if (status != 0) {
        error_set(error, ERROR_RUN, "cannot start a thread: %s", strerror(status));
        free(mpi);
        return NULL;
    }
    MPI_Op_create(add_bfloat16, true, &mpi->sum_bfloat16);
    MPI_Op_create(add_float16, true, &mpi->sum_float16);
    mpi->incoming = memory_new(PIECE_BYTES, 1);
    return &mpi->transport;
}
