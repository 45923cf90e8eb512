// The processes that share one run, and what their hosts need to tell each other.
//
// One process is a job of size one, in which all of this is immediate and MPI is never started.
// Functions marked "Collective" must be called by every rank, in the same order.
#ifndef NEOX_COMM_JOB_H
#define NEOX_COMM_JOB_H

#include "base/error.h"
#include "base/text.h"

typedef struct {
    int rank, size;
    int local_rank, local_size; // among the ranks on this machine
    bool is_bound;              // its launcher has given it only some of their cores
} Job;

const Job *job(void);

// How many ranks mpirun, srun or jsrun has started this process as one of; 0 outside of them.
int job_launched_ranks(void);

// The variable that marks the ranks which neox has started itself. It holds their number.
#define JOB_MARK "NEOX_LAUNCHED"

bool job_was_started_by_neox(void);

// Fails, saying why, if this build cannot have more than one rank.
bool job_supports_ranks(Error *error);

// The MPI library and its version, without starting it. The caller frees the text.
char *job_describe_mpi(void);

// Collective: joins the launcher's job. Then only rank 0 logs, and unless OMP_NUM_THREADS is set
// the machine's cores are shared out among its ranks.
bool job_join(Error *error);

// Collective: whether every rank is ok. If not, all get the error of the first that is not.
bool job_agree(bool ok, Error *error);

// For a mistake in the command line, found before job_join: joins only so that it is told once.
// Always false.
bool job_fail_early(Error *error);

// Collective: replaces each value with its sum over the ranks.
void job_sum(int64_t *values, int count);

// Collective: puts together an array of any type, of which each rank has filled in its own elements
// and left the rest zero.
void job_merge(void *bytes, size_t size);

// Collective: divides the job into parts of that many neighbouring ranks.
void job_divide(int part_size);

// Collective within such a part: whether any of its ranks votes yes.
bool job_any_in_part(bool vote);

// Collective: every rank's bytes in order, which only rank 0 receives. The caller frees them.
Text job_gather(const void *bytes, size_t size);

// Collective: overwrites the bytes with rank 0's.
void job_broadcast(void *bytes, int size);

// Collective: fails on every rank if one has another value than rank 0. `meaning` names the value.
bool job_check_alike(const char *meaning, int64_t value, Error *error);

// Whether a failure that is about to end this process is one that the ranks agreed on. A device's
// is not, even in a job of one.
bool job_failed_collectively(void);

// After a job_agree that failed, if the job is to go on all the same.
void job_carry_on(void);

// Ends this rank's part. After a failure of its own it ends the others too, and does not return.
void job_leave(int status);

#endif
