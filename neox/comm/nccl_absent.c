// A build without NCCL's header.
#include <stddef.h>

#include "comm/transport.h"

Transport *nccl_transport_create(const Comm *comm, Error *error) {
    (void)comm;
    error_set(error, ERROR_INPUT,
              "this neox was built without NCCL, which several GPUs need; install it with its "
              "header and run make again, or set num_gpus: 1");
    return NULL;
}
