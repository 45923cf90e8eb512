#include "cli/config_arguments.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "backend/cuda/cuda.h"
#include "base/memory.h"
#include "checkpoint/pretrained.h"
#include "comm/job.h"
#include "comm/watchdog.h"
#include "config/tree.h"
#include "data/raw/raw_input.h"

// The driver starts threads, which must not be the ones that a signal is delivered to.
static int count_gpus(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int count = cuda_count_devices();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return count;
}

// "KEY=VALUE" for a flag that has been given. The caller frees it.
static char *override_for(const Flag *flag, Words values) {
    Text override = {0};
    text_printf(&override, flag->kind == FLAG_SWITCH ? "%s" : "%s=", flag->key);
    if (flag->kind == FLAG_VALUE)
        yaml_append_quoted(&override, values.items[values.count - 1]);
    for (size_t i = 0; flag->kind == FLAG_REPEATED && i < values.count; i++) {
        text_printf(&override, i == 0 ? "[" : ", ");
        yaml_append_quoted(&override, values.items[i]);
        text_printf(&override, "%s", i + 1 < values.count ? "" : "]");
    }
    return override.data;
}

bool config_from_arguments_with(const Arguments *arguments, Words more, ConfigPurpose purpose,
                                Config *config, Error *error) {
    Words assignments = flag_words(arguments, "--set");
    const char **overrides = memory_new(arguments->words.count + more.count, sizeof *overrides);
    size_t count = 0, borrowed = assignments.count + more.count;
    for (; count < borrowed; count++)
        overrides[count] = count < assignments.count ? assignments.items[count]
                                                     : more.items[count - assignments.count];
    for (const Flag *flag = arguments->command->flags; flag->name; flag++)
        if (flag->key && flag_given(arguments, flag->name))
            overrides[count++] = override_for(flag, flag_words(arguments, flag->name));
    ConfigSources sources = {
        .files = arguments->operands.items,
        .file_count = arguments->operands.count,
        .overrides = overrides,
        .override_count = count,
        .folder = flag_text(arguments, "--conf-dir"),
        // A prompt or two is no work for every GPU of a machine, so generation must ask for them.
        .machine = {job_launched_ranks(), purpose == CONFIG_FOR_GENERATE ? NULL : count_gpus},
        .find_parent = pretrained_find_parent,
        .is_raw_data = path_is_raw_data,
        .may_lack_model = strcmp(arguments->command->name, "config") == 0,
    };
    bool ok = config_load(&sources, purpose, config, error);
    if (ok)
        watchdog_set_limit(config->parallel.distributed_timeout);
    while (count > borrowed)
        free((char *)overrides[--count]);
    free(overrides);
    return ok;
}

bool config_from_arguments(const Arguments *arguments, ConfigPurpose purpose, Config *config,
                           Error *error) {
    return config_from_arguments_with(arguments, (Words){0}, purpose, config, error);
}

const char *config_find_pipe(const Arguments *arguments) {
    Words files = arguments->operands;
    struct stat status;
    for (size_t i = 0; i < files.count; i++)
        if (stat(files.items[i], &status) == 0 &&
            (S_ISFIFO(status.st_mode) || string_starts_with(files.items[i], "/dev/std")))
            return files.items[i];
    return NULL;
}
