#include "train/train.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/config_arguments.h"
#include "comm/job.h"
#include "launch/launch.h"

static bool start_ranks(const Arguments *arguments, const Config *config, Error *error) {
    bool dry = flag_given(arguments, "--dry-run");
    Words words = command_words(arguments, "--dry-run");
    int64_t ranks = config->parallel.global_num_gpus;
    CommandLine command = {0};
    bool ok = (ranks == 1 || job_supports_ranks(error)) &&
              launch_prepare(&command, ranks, words.items, words.count, error);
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

// The config is read first in silence, because if ranks are to be started they will have their say.
static bool wants_launching(const Arguments *arguments, Config *config) {
    Error ignored;
    log_set_quiet(true);
    bool loaded = config_from_arguments(arguments, CONFIG_FOR_TRAIN, config, &ignored);
    log_set_quiet(false);
    if (loaded && (config->parallel.global_num_gpus > 1 || flag_given(arguments, "--dry-run")))
        return true;
    config_free(config);
    return false;
}

static bool run(const Arguments *arguments, Error *error) {
    Config config = {0};
    bool ok;
    if (job_launched_ranks() && flag_given(arguments, "--dry-run"))
        return fail_input(error, "--dry-run has nothing to show inside a launcher's job");
    if (!job_launched_ranks() && wants_launching(arguments, &config))
        ok = start_ranks(arguments, &config, error);
    else
        ok = job_join(error) &&
             job_agree(config_from_arguments(arguments, CONFIG_FOR_TRAIN, &config, error), error) &&
             train(&config, error);
    config_free(&config);
    return ok;
}

const Command train_command = {
    .name = "train",
    .summary = "Train a model, or resume its training.",
    .usage = "CONFIG... [options]",
    .details = "The CONFIG files are merged. Once `save` holds a checkpoint, the same command\n"
               "resumes from it. Ctrl-C finishes the step, saves, and exits with status 3.\n"
               "With num_gpus or several GPUs it starts its own ranks; inside mpirun or srun it\n"
               "joins that job.",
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
