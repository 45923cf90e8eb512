// `neox batch`: what the model is fed at one step.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "cli/config_arguments.h"
#include "data/loader.h"
#include "tokenizer/tokenizer.h"

static void print_ids(const int32_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        printf("%d%c", ids[i], i + 1 < count ? ' ' : '\n');
}

// A sample may start or end inside a character, and CharLevelTokenizer ends documents with a zero
// byte. Neither should make the output binary.
static void print_text(const Tokenizer *tokenizer, const int32_t *ids, int64_t count) {
    Text bytes = {0}, text = {0};
    tokenizer_decode(tokenizer, ids, count, &bytes);
    utf8_append_repaired(&text, bytes.data, bytes.length);
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i])
            putchar(text.data[i]);
        else
            fputs("<|0|>", stdout);
    }
    putchar('\n');
    text_free(&bytes);
    text_free(&text);
}

// Prints ids if there is no tokenizer.
static bool print_batch(const Config *config, const Loader *loader, const Tokenizer *tokenizer,
                        Split split, int64_t step, Error *error) {
    if (!loader_has(loader, split))
        return fail_input(error, "%s", loader_absence(loader, split));
    if (split == SPLIT_TRAIN && step > config->training.train_iters)
        log_notice("the run ends before step %" PRId64 ": train_iters is %" PRId64, step,
                   config->training.train_iters);
    int64_t batch_size = config->training.train_batch_size, length = config->model.seq_length + 1;
    int32_t *ids = memory_new_large((size_t)length, sizeof *ids, "a sample", error);
    bool ok = ids != NULL;
    for (int64_t i = 0; ok && i < batch_size; i++) {
        ok = loader_read(loader, split, (step - 1) * batch_size + i, 1, ids, error);
        if (ok && tokenizer) {
            printf("--- sample %" PRId64 " of %" PRId64 " ---\n", i + 1, batch_size);
            print_text(tokenizer, ids, length);
        } else if (ok) {
            print_ids(ids, length);
        }
    }
    free(ids);
    return ok;
}

static bool run(const Arguments *arguments, Error *error) {
    Config config;
    if (!config_from_arguments(arguments, CONFIG_FOR_BATCH, &config, error))
        return false;
    Tokenizer *tokenizer = NULL;
    Loader *loader = NULL;
    bool ok = false;
    int64_t step = 0, last_step = INT64_MAX / config.training.train_batch_size;
    int split = SPLIT_TRAIN;
    if (!flag_integer(arguments, "--step", 1, last_step, &step, error) ||
        !flag_choice(arguments, "--split", split_names, &split, error))
        goto done;
    if (!flag_given(arguments, "--ids")) {
        tokenizer = tokenizer_from_config(&config, error);
        if (!tokenizer) {
            error_set(error, error->kind, "%s\n--ids needs no tokenizer", error->message);
            goto done;
        }
    }
    loader = loader_open(&config, tokenizer ? tokenizer_size(tokenizer) : INT32_MAX, error);
    ok = loader && print_batch(&config, loader, tokenizer, split, step, error);
done:
    loader_close(loader);
    tokenizer_free(tokenizer);
    config_free(&config);
    return ok;
}

const Command batch_command = {
    .name = "batch",
    .summary = "Print the global batch of one step, as text or as token ids.",
    .usage = "CONFIG... --step N [options]",
    .details = "For validation and test, N counts that split's batches: each evaluation takes the\n"
               "next eval_iters of them.",
    .example = "neox batch configs/pythia/70M.yml configs/local_setup.yml --step 120",
    .flags =
        (const Flag[]){
            {"--step", FLAG_VALUE, "N", "the step, from 1", .required = true},
            {"--split", FLAG_VALUE, "NAME", "train (the default), valid or test"},
            {"--ids", FLAG_SWITCH, NULL, "print a line of seq_length + 1 ids for each sample"},
            CONFIG_FLAGS,
            {0},
        },
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
