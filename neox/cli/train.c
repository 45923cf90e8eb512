#include "train/train.h"
#include "cli/config_arguments.h"

static bool run(const Arguments *arguments, Error *error) {
    Config config;
    if (!config_from_arguments(arguments, CONFIG_FOR_TRAIN, &config, error))
        return false;
    bool ok = train(&config, error);
    config_free(&config);
    return ok;
}

const Command train_command = {
    .name = "train",
    .summary = "Train a model, or resume its training.",
    .usage = "CONFIG... [options]",
    .details = "The CONFIG files are merged. Once `save` holds a checkpoint, the same command\n"
               "resumes from it. Ctrl-C finishes the step, saves, and exits with status 3.",
    .example = "neox train configs/pythia/70M.yml configs/local_setup.yml --set train_iters=1000",
    .flags = (const Flag[]){CONFIG_FLAGS, {0}},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
