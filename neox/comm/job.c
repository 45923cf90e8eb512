#include "comm/job.h"

#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "comm/hosts.h"
#include "comm/watchdog.h"

static Job this_job = {.size = 1, .local_size = 1};
static Ranks own_part = {0, 1, 1};
static bool failed_collectively;

const Job *job(void) {
    return &this_job;
}

// Under Slurm, a batch script (which has SLURM_NTASKS) and a step of one task (which may be
// someone's shell) are each one process, free to start ranks of its own.
int job_launched_ranks(void) {
    static const char *const variables[] = {"OMPI_COMM_WORLD_SIZE",
                                            "MV2_COMM_WORLD_SIZE",
                                            "MVP_COMM_WORLD_SIZE",
                                            "PMI_SIZE",
                                            "JSM_NAMESPACE_SIZE",
                                            "SLURM_STEP_NUM_TASKS",
                                            JOB_MARK};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        long ranks = value ? strtol(value, NULL, 10) : 0;
        if (ranks > string_starts_with(variables[i], "SLURM") && ranks <= INT32_MAX)
            return (int)ranks;
    }
    return 0;
}

bool job_was_started_by_neox(void) {
    return getenv(JOB_MARK) != NULL;
}

bool job_supports_ranks(Error *error) {
    return hosts ||
           fail_input(error, "this neox was built without MPI, so it cannot run as several ranks; "
                             "install libopenmpi-dev and run make again");
}

// From the thread that keeps time, while the main one is stuck inside MPI. Should that hang too,
// the alarm ends this process, and the launcher the others.
static void end_stuck_job(void) {
    alarm(2);
    hosts->stop(ERROR_RUN);
    _exit(ERROR_RUN);
}

static void wait_on_all(const char *what) {
    watchdog_begin_wait(what, (Ranks){0, 1, this_job.size});
}

char *job_describe_mpi(void) {
    return hosts ? hosts->describe() : string_format("none in this build");
}

// MPI waits for every rank before it says which this one is. No config has set the limit yet.
static bool meet(int expected, Error *error) {
    const char *rank = getenv("PMIX_RANK") ? getenv("PMIX_RANK") : getenv("PMI_RANK");
    this_job.rank = rank ? (int)strtol(rank, NULL, 10) : 0;
    watchdog_note_rank(this_job.rank);
    watchdog_start(end_stuck_job);
    watchdog_begin_wait("MPI to start", (Ranks){0, 1, expected});
    bool ok = hosts->start(&this_job, error);
    watchdog_end_wait();
    watchdog_note_rank(this_job.rank);
    return ok;
}

bool job_join(Error *error) {
    int expected = job_launched_ranks();
    if (expected <= 1)
        return true;
    if (!job_supports_ranks(error) || !meet(expected, error))
        return false;
    if (this_job.size != expected)
        return fail_input(error,
                          "the launcher started %d ranks, but MPI sees %d; use the mpirun of the "
                          "MPI that neox was built with, or give srun --mpi=pmix",
                          expected, this_job.size);
    log_set_quiet(this_job.rank > 0);
    wait_on_all("a count of cores");
    int cores = hosts->count_local_cores(), share = max_i64(1, cores / this_job.local_size);
    watchdog_end_wait();
    this_job.is_bound = omp_get_num_procs() < cores;
    if (!getenv("OMP_NUM_THREADS"))
        omp_set_num_threads(min_i64(share, omp_get_max_threads()));
    return true;
}

bool job_agree(bool ok, Error *error) {
    if (this_job.size == 1) {
        failed_collectively |= !ok;
        return ok;
    }
    wait_on_all("word that all is well");
    int first = hosts->minimum(ok ? this_job.size : this_job.rank);
    watchdog_end_wait();
    if (first == this_job.size)
        return true;
    if (first > 0 && first == this_job.rank)
        error_prefix(error, "rank %d", first);
    wait_on_all("word of what went wrong");
    hosts->broadcast(error, sizeof *error, first);
    watchdog_end_wait();
    failed_collectively = true;
    return false;
}

bool job_fail_early(Error *error) {
    Error unjoined;
    bool can_meet = getenv("PMIX_RANK") || getenv("PMI_RANK");
    return can_meet && job_join(&unjoined) && job_agree(false, error);
}

void job_sum(int64_t *values, int count) {
    wait_on_all("a count");
    if (this_job.size > 1)
        hosts->sum(values, count);
    watchdog_end_wait();
}

void job_merge(void *bytes, size_t size) {
    wait_on_all("the other ranks' results");
    if (this_job.size > 1)
        hosts->merge(bytes, size);
    watchdog_end_wait();
}

void job_divide(int part_size) {
    own_part = (Ranks){this_job.rank / part_size * part_size, 1, part_size};
    wait_on_all("the job to be divided");
    if (part_size > 1)
        hosts->divide(own_part.first);
    watchdog_end_wait();
}

bool job_any_in_part(bool vote) {
    if (own_part.count == 1)
        return vote;
    watchdog_begin_wait("a vote", own_part);
    bool any = hosts->any_in_part(vote);
    watchdog_end_wait();
    return any;
}

Text job_gather(const void *bytes, size_t size) {
    Text all = {0};
    wait_on_all("reports to reach rank 0");
    if (this_job.rank == 0)
        text_append(&all, bytes, size);
    else
        hosts->send_to_first(bytes, size);
    for (int rank = 1; this_job.rank == 0 && rank < this_job.size; rank++)
        hosts->receive(rank, &all);
    watchdog_end_wait();
    return all;
}

void job_broadcast(void *bytes, int size) {
    wait_on_all("a message from rank 0");
    if (this_job.size > 1)
        hosts->broadcast(bytes, size, 0);
    watchdog_end_wait();
}

bool job_check_alike(const char *meaning, int64_t value, Error *error) {
    int64_t first = value;
    job_broadcast(&first, sizeof first);
    return job_agree(value == first ||
                         fail_input(error,
                                    "its %s is not rank 0's; every machine must see the same "
                                    "folders, and have the same hardware",
                                    meaning),
                     error);
}

bool job_failed_collectively(void) {
    return failed_collectively;
}

void job_carry_on(void) {
    failed_collectively = false;
}

void job_leave(int status) {
    wait_on_all("the end of the job");
    if (hosts)
        hosts->stop(failed_collectively ? 0 : status);
}
