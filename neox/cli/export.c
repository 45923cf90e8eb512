// neox export: a checkpoint as a Hugging Face model folder.
#include <inttypes.h>

#include "base/log.h"
#include "checkpoint/export.h"
#include "cli/command.h"

static bool run(const Arguments *arguments, Error *error) {
    static const char *const choices[] = {"fp32", "bf16", "fp16", NULL};
    static const DType dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    const char *path = arguments->operands.items[0], *folder = arguments->operands.items[1];
    int choice = 0;
    Checkpoint checkpoint = {0};
    bool ok = flag_choice(arguments, "--dtype", choices, &choice, error) &&
              checkpoint_open_latest(&checkpoint, path, error) &&
              checkpoint_export(&checkpoint, folder, dtypes[choice], error);
    if (ok)
        log_info("exported step %" PRId64 " to %s in %s", checkpoint.manifest.record.step, folder,
                 choices[choice]);
    checkpoint_close(&checkpoint);
    return ok;
}

static const Flag flags[] = {
    {"--dtype", FLAG_VALUE, "TYPE", "the weights' type: fp32 (default), bf16 or fp16"},
    {0},
};

const Command export_command = {
    .name = "export",
    .summary = "Write a checkpoint as a Hugging Face model folder.",
    .usage = "CHECKPOINT DIR [--dtype TYPE]",
    .details = "CHECKPOINT is a `save` folder, meaning its latest checkpoint, or one global_stepN\n"
               "folder. DIR must be new, empty or an earlier export. transformers loads it as a\n"
               "GPTNeoXForCausalLM, with its tokenizer.",
    .example = "neox export checkpoints my-model --dtype bf16",
    .flags = flags,
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
