#include "cli/config_arguments.h"

#include <signal.h>
#include <stdlib.h>

#include "backend/cuda/cuda.h"
#include "base/memory.h"
#include "checkpoint/pretrained.h"
#include "comm/job.h"

// The driver starts threads, which must not be the ones that a signal is delivered to.
static int count_gpus(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int count = cuda_count_devices();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return count;
}

bool config_from_arguments(const Arguments *arguments, ConfigPurpose purpose, Config *config,
                           Error *error) {
    Words assignments = flag_words(arguments, "--set");
    const char **overrides = memory_new(assignments.count + 1, sizeof *overrides);
    size_t count = 0;
    for (; count < assignments.count; count++)
        overrides[count] = assignments.items[count];
    char *iteration = NULL;
    if (flag_given(arguments, "--iteration")) {
        iteration = string_format("iteration=%s", flag_text(arguments, "--iteration"));
        overrides[count++] = iteration;
    }
    ConfigSources sources = {
        arguments->operands.items,          arguments->operands.count,         overrides, count,
        flag_text(arguments, "--conf-dir"), {job_launched_ranks(), count_gpus}};
    sources.find_parent = pretrained_find_parent;
    bool ok = config_load(&sources, purpose, config, error);
    free(iteration);
    free(overrides);
    return ok;
}
