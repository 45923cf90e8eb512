#include "cli/config_arguments.h"

#include <stdlib.h>

#include "backend/cuda/cuda.h"
#include "base/memory.h"
#include "comm/job.h"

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
    ConfigSources sources = {arguments->operands.items,
                             arguments->operands.count,
                             overrides,
                             count,
                             flag_text(arguments, "--conf-dir"),
                             {job_launched_ranks(), cuda_count_devices}};
    bool ok = config_load(&sources, purpose, config, error);
    free(iteration);
    free(overrides);
    return ok;
}
