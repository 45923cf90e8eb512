#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "comm/hosts.h"

static MPI_Comm machine = MPI_COMM_NULL, own_part = MPI_COMM_NULL;

// Open MPI would abort, with a page of text from every rank.
static bool check_srun(Error *error) {
#ifdef OPEN_MPI
    const char *rank = getenv("SLURM_PROCID");
    if (rank && !getenv("PMIX_RANK") && !getenv("PMI_RANK") && !getenv("OMPI_COMM_WORLD_RANK"))
        return fail_input(error, "%s",
                          strcmp(rank, "0") == 0
                              ? "srun gave its tasks no way to find each other; use srun --mpi=pmix"
                              : "");
#endif
    (void)error;
    return true;
}

static bool start(Job *job, Error *error) {
    if (!check_srun(error))
        return false;
    // A rank that waits must leave its core to its own other threads, and to other ranks.
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", false);
    int threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &job->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job->size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, job->rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &job->local_rank);
    MPI_Comm_size(machine, &job->local_size);
    return threading >= MPI_THREAD_SERIALIZED ||
           fail_run(error, "this MPI cannot be called from a second thread; use Open MPI");
}

static void stop(int abort_status) {
    if (machine == MPI_COMM_NULL)
        return;
    if (abort_status)
        MPI_Abort(MPI_COMM_WORLD, abort_status);
    MPI_Comm_free(&machine);
    MPI_Finalize();
}

static int count_local_cores(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        CPU_ZERO(&cores);
    MPI_Allreduce(MPI_IN_PLACE, &cores, sizeof cores, MPI_BYTE, MPI_BOR, machine);
    return CPU_COUNT(&cores);
}

static int minimum(int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return value;
}

static void sum(int64_t *values, int count) {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
}

static void merge(void *bytes, size_t size) {
    MPI_Allreduce(MPI_IN_PLACE, bytes, (int)size, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
}

static void divide(int part) {
    if (own_part != MPI_COMM_NULL)
        MPI_Comm_free(&own_part);
    MPI_Comm_split(MPI_COMM_WORLD, part, 0, &own_part);
}

static bool any_in_part(bool vote) {
    int any = vote;
    MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_LOR, own_part);
    return any;
}

static void broadcast(void *bytes, int size, int root) {
    MPI_Bcast(bytes, size, MPI_BYTE, root, MPI_COMM_WORLD);
}

static void send_to_first(const void *bytes, size_t size) {
    MPI_Send(bytes, (int)size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static void receive(int rank, Text *text) {
    MPI_Status status;
    int size;
    MPI_Probe(rank, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &size);
    void *bytes = memory_new(size, 1);
    MPI_Recv(bytes, size, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    text_append(text, bytes, size);
    free(bytes);
}

static char *describe(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    return string_format("%.*s", (int)strcspn(version, ",\n"), version);
}

const Hosts *const hosts = &(const Hosts){
    .start = start,
    .stop = stop,
    .count_local_cores = count_local_cores,
    .minimum = minimum,
    .sum = sum,
    .merge = merge,
    .divide = divide,
    .any_in_part = any_in_part,
    .broadcast = broadcast,
    .send_to_first = send_to_first,
    .receive = receive,
    .describe = describe,
};
