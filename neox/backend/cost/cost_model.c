#include "backend/cost/cost_model.h"

#include "backend/cost/count.h"

#define TABLE_ENTRY(name, Description) .name = cost_##name,

static const Operations operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};

static void upload(Backend *backend, Tensor destination, const void *source) {
    (void)source;
    work_of(backend)->host_bytes += bytes(destination);
}

static void download(Backend *backend, void *destination, Tensor source) {
    upload(backend, source, destination);
}

static void clear(Backend *backend, Tensor tensor) {
    count(backend, 0, bytes(tensor));
}

static bool synchronize(Backend *backend, Error *error) {
    (void)backend, (void)error;
    return true;
}

static const Runtime runtime = {
    .upload = upload, .download = download, .clear = clear, .synchronize = synchronize};

CostModel cost_model_create(bool is_gpu) {
    return (CostModel){{&operations, &runtime, "cost model", is_gpu}};
}
