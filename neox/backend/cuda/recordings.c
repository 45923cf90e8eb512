#include "backend/cuda/recordings.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"

typedef struct Recording {
    RepeatedWork *work;
    const void *context;
    cudaGraphExec_t graph; // NULL until the work comes round a second time
    struct Recording *next;
} Recording;

static bool record(CudaBackend *cuda, Recording *recording) {
    const char *action = "recording a CUDA graph";
    if (!cuda_check(cuda, cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeThreadLocal),
                    action))
        return false;
    recording->work(recording->context);
    cudaGraph_t graph;
    if (!cuda_check(cuda, cudaStreamEndCapture(cuda->stream, &graph), action))
        return false;
    if (!cuda->failed)
        cuda_check(cuda, cudaGraphInstantiateWithFlags(&recording->graph, graph, 0), action);
    cuda_check(cuda, cudaGraphDestroy(graph), action);
    return !cuda->failed;
}

// Nothing runs while it is being recorded, so a failed recording has done no harm.
static void give_up_graphs(CudaBackend *cuda) {
    log_warning("%s; going on without graphs", cuda->failure.message);
    cudaGetLastError();
    cuda->failed = false;
    cuda->options.use_graphs = false;
}

static Recording *find(const CudaBackend *cuda, RepeatedWork *work, const void *context) {
    Recording *recording = cuda->recordings;
    while (recording && (recording->work != work || recording->context != context))
        recording = recording->next;
    return recording;
}

void recordings_repeat(Backend *backend, RepeatedWork *work, const void *context) {
    CudaBackend *cuda = cuda_of(backend);
    if (cuda->options.use_graphs && cuda_is_live(cuda)) {
        Recording *recording = find(cuda, work, context);
        if (!recording) {
            // The first time runs plainly: the libraries load their kernels then.
            recording = memory_new(1, sizeof *recording);
            *recording = (Recording){work, context, .next = cuda->recordings};
            cuda->recordings = recording;
        } else if (recording->graph || record(cuda, recording)) {
            cuda_check(cuda, cudaGraphLaunch(recording->graph, cuda->stream), "launching a graph");
            return;
        } else {
            give_up_graphs(cuda);
        }
    }
    work(context);
}

void recordings_free(CudaBackend *cuda) {
    while (cuda->recordings) {
        Recording *recording = cuda->recordings;
        cuda->recordings = recording->next;
        if (recording->graph)
            cuda_check(cuda, cudaGraphExecDestroy(recording->graph), "freeing a graph");
        free(recording);
    }
}
