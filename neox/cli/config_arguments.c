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

// "KEY='VALUE'", so that YAML takes the value as it is. The caller frees it.
static char *quote_override(const char *key, const char *value) {
    Text override = {0};
    text_printf(&override, "%s='", key);
    for (; *value; value++)
        text_printf(&override, *value == '\'' ? "'%c" : "%c", *value);
    text_printf(&override, "'");
    return override.data;
}

bool config_from_arguments(const Arguments *arguments, ConfigPurpose purpose, Config *config,
                           Error *error) {
    static const char *const key_flags[] = {"--iteration", "--hostfile"};
    Words assignments = flag_words(arguments, "--set");
    const char **overrides = memory_new(assignments.count + COUNT_OF(key_flags), sizeof *overrides);
    size_t count = 0;
    for (; count < assignments.count; count++)
        overrides[count] = assignments.items[count];
    for (size_t i = 0; i < COUNT_OF(key_flags); i++)
        if (flag_given(arguments, key_flags[i]))
            overrides[count++] =
                quote_override(key_flags[i] + 2, flag_text(arguments, key_flags[i]));
    ConfigSources sources = {
        arguments->operands.items,          arguments->operands.count,         overrides, count,
        flag_text(arguments, "--conf-dir"), {job_launched_ranks(), count_gpus}};
    sources.find_parent = pretrained_find_parent;
    bool ok = config_load(&sources, purpose, config, error);
    while (count > assignments.count)
        free((char *)overrides[--count]);
    free(overrides);
    return ok;
}
