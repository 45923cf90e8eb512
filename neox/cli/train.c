#include "train/train.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "cli/config_arguments.h"
#include "comm/job.h"
#include "launch/launch.h"
#include "train/stop_signal.h"

static bool check_rereadable(Words files, Error *error) {
    struct stat status;
    for (size_t i = 0; i < files.count; i++)
        if (stat(files.items[i], &status) == 0 &&
            (S_ISFIFO(status.st_mode) || string_starts_with(files.items[i], "/dev/std")))
            return fail_input(
                error,
                "%s can be read only once, but every rank needs the config; save it as a file",
                files.items[i]);
    return true;
}

static bool start_ranks(const Arguments *arguments, const Config *config, Error *error) {
    bool dry = flag_given(arguments, "--dry-run");
    Words words = command_words(arguments, "--dry-run");
    CommandLine command = {0};
    bool ok = (config->parallel.global_num_gpus == 1 || job_supports_ranks(error)) &&
              (!launch_is_needed(config) || check_rereadable(arguments->operands, error)) &&
              launch_prepare(&command, config, words.items, words.count, error);
    if (ok && dry) {
        char *line = launch_describe(&command);
        puts(line);
        free(line);
    } else if (ok) {
        ok = launch_run(&command, config->checkpoint.save != NULL, error);
    }
    launch_free(&command);
    free(words.items);
    return ok;
}

// As one of a launcher's ranks. If the launcher is ours, it has already shown the config's notices.
static bool join_ranks(const Arguments *arguments, Config *config, Error *error) {
    if (!stop_signal_watch(error) || !job_join(error))
        return false;
    log_set_quiet(job()->rank > 0 || job_was_started_by_neox());
    bool ok = flag_given(arguments, "--dry-run")
                  ? fail_input(error, "--dry-run has nothing to show inside a launcher's job")
                  : config_from_arguments(arguments, CONFIG_FOR_TRAIN, config, error);
    log_set_quiet(job()->rank > 0);
    return job_agree(ok, error) && train(config, error);
}

static bool start(const Arguments *arguments, Config *config, Error *error) {
    if (!config_from_arguments(arguments, CONFIG_FOR_TRAIN, config, error))
        return false;
    if (launch_is_needed(config) || flag_given(arguments, "--dry-run"))
        return start_ranks(arguments, config, error);
    return stop_signal_watch(error) && train(config, error);
}

static bool run(const Arguments *arguments, Error *error) {
    Config config = {0};
    bool ok = (job_launched_ranks() ? join_ranks : start)(arguments, &config, error);
    config_free(&config);
    return ok;
}

const Command train_command = {
    .name = "train",
    .summary = "Train a model, or resume its training.",
    .usage = "CONFIG... [options]",
    .details = "The CONFIG files are merged. Once `save` holds a checkpoint, the same command\n"
               "resumes from it. Ctrl-C finishes the step, saves, and exits with status 3.\n"
               "It starts its own ranks, here or through the config's launcher; inside mpirun,\n"
               "srun or jsrun it joins that job.",
    .example = "neox train configs/pythia/70M.yml configs/local_setup.yml --set train_iters=1000",
    .flags =
        (const Flag[]){
            CONFIG_FLAGS,
            {"--dry-run", FLAG_SWITCH, NULL, "print the launcher's command line; start nothing"},
            {0},
        },
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
