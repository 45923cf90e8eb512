// A build without MPI, in which no job has a second rank.
#include "comm/hosts.h"
#include "comm/transport.h"

const Hosts *const hosts = NULL;

Transport *mpi_transport_create(const Comm *comm, Error *error) {
    (void)comm;
    job_supports_ranks(error);
    return NULL;
}
