#include "config/starter.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "config/draft.h"

enum {
    COMMENT_COLUMN = 40,
    MAX_KEYS = 64,
    LARGEST_MICRO_BATCH = 4,
};

typedef struct {
    const char *name;
    int layers, width, heads;
    double lr;
} Size;

// Pythia's, but for the first.
static const Size pythia_sizes[] = {
    {"tiny", 3, 128, 4, 3e-3},
    {"14M", 6, 128, 4, 1e-3},
    {"70M", 6, 512, 8, 1e-3},
    {"160M", 12, 768, 12, 6e-4},
    {"410M", 24, 1024, 16, 3e-4},
    {"1B", 16, 2048, 8, 2.5e-4},
    {"1.4B", 24, 2048, 16, 2e-4},
    {"2.8B", 32, 2560, 32, 1.6e-4},
    {"6.9B", 32, 4096, 32, 1.2e-4},
    {"12B", 36, 5120, 40, 1.2e-4},
    {0},
};

// Those of configs/fast.
static const Size fast_sizes[] = {
    {"tiny", 4, 64, 2, 2e-2},
    {"14M", 6, 128, 4, 7e-3},
    {"70M", 6, 512, 8, 3.5e-3},
    {"160M", 12, 768, 12, 2.9e-3},
    {"410M", 24, 1024, 16, 2.5e-3},
    {"1B", 16, 2048, 16, 1.8e-3},
    {0},
};

// A key that a recipe sets at every size. Lists of them end with {0}.
typedef struct {
    const char *key, *value, *comment;
} Setting;

static const Setting pythia_model[] = {
    {"rotary_pct", "0.25"},
    {"gpt_j_residual", "true", "attention and the MLP side by side"},
    {0},
};

static const Setting fast_model[] = {
    {"norm", "rmsnorm"},
    {"qk_norm", "per_head"},
    {"activation", "swiglu"},
    {"use_bias_in_mlp", "false"},
    {"scale_embedding", "true", "by the root of hidden_size"},
    {0},
};

typedef struct {
    const char *name, *architecture, *size_names;
    const Size *sizes;
    const Setting *model;
    bool is_gated;
    const char *optimizer;
    double tiny_momentum; // for the first size's short runs; 0 for the optimizer's default
    const char *decay_style, *decay_fraction, *warmup;
    double final_lr; // as a share of the peak
} Recipe;

static const Recipe recipes[] = {
    {"pythia", "GPT-NeoX's architecture", STARTER_SIZES, pythia_sizes, pythia_model,
     .optimizer = "Adam", .decay_style = "cosine", .warmup = "0.05", .final_lr = 0.1},
    {"fast", "that of docs/recipe.md", "tiny, 14M, 70M, 160M, 410M, 1B", fast_sizes, fast_model,
     .is_gated = true, .optimizer = "Muon", .tiny_momentum = 0.85, .decay_style = "wsd",
     .decay_fraction = "0.6", .warmup = "0.02"},
};

// Each key goes both into the page and into a list of overrides, by which it is checked.
typedef struct {
    const Recipe *recipe;
    Text page;
    char *overrides[MAX_KEYS];
    size_t count;
    Config companion; // what its file makes of the model; {0} if there is none
} Writer;

static bool companion_sets(const Writer *writer, const char *key) {
    const struct ConfigRecord *record = writer->companion.record;
    const char *where = record ? record->origins[key_index(key)].where : NULL;
    return where && strcmp(where, COMMAND_LINE) != 0;
}

// Loads the keys so far, beside the companion.
static bool load(const Writer *writer, const Answers *answers, ConfigPurpose purpose,
                 Config *config, Error *error) {
    ConfigSources sources = {.files = &answers->companion,
                             .file_count = answers->companion != NULL,
                             .overrides = (const char *const *)writer->overrides,
                             .override_count = writer->count};
    return config_load(&sources, purpose, config, error);
}

static const char *or_else(const char *answer, const char *fallback) {
    return answer && answer[0] ? answer : fallback;
}

PRINTF_LIKE(4, 5)
static void add(Writer *writer, const char *key, const char *comment, const char *format, ...) {
    char *value;
    va_list arguments;
    va_start(arguments, format);
    if (writer->count == MAX_KEYS || vasprintf(&value, format, arguments) < 0)
        abort();
    va_end(arguments);
    writer->overrides[writer->count++] = string_format("%s=%s", key, value);
    int padding = (int)max_i64(2, COMMENT_COLUMN - (int64_t)(strlen(key) + strlen(value) + 2));
    text_printf(&writer->page, "%s: %s%*s%s%s\n", key, value, comment[0] ? padding : 0, "",
                comment[0] ? "# " : "", comment);
    free(value);
}

// Quoted, unless it is a count. With no answer, the key is left out.
static void add_answer(Writer *writer, const char *key, const char *comment, const char *answer) {
    if (!answer)
        return;
    Text value = {0};
    if (answer[strspn(answer, "0123456789")])
        yaml_append_quoted(&value, answer);
    add(writer, key, comment, "%s", value.length ? value.data : answer);
    text_free(&value);
}

static void add_model(Writer *writer, const Answers *answers, const Size *size) {
    const Recipe *recipe = writer->recipe;
    const char *length = or_else(answers->seq_length, size == recipe->sizes ? "128" : "1024");
    text_printf(&writer->page, "\n# The model: %s, in the size %s.\n", recipe->architecture,
                size->name);
    add(writer, "num_layers", "", "%d", size->layers);
    add(writer, "hidden_size", "", "%d", size->width);
    add(writer, "num_attention_heads", "must divide hidden_size", "%d", size->heads);
    add_answer(writer, "seq_length", "tokens in a sample", length);
    add_answer(writer, "max_position_embeddings", "at least seq_length", length);
    add(writer, "pos_emb", "", "rotary");
    for (const Setting *setting = recipe->model; setting->key; setting++)
        add(writer, setting->key, or_else(setting->comment, ""), "%s", setting->value);
    if (recipe->is_gated) // about as many weights as a plain MLP of four times the width has
        add(writer, "ffn_hidden_size", "", "%d", 8 * size->width / 3 / 32 * 32);
    add(writer, "no_weight_tying", "the output layer has its own matrix", "true");
    add(writer, "init_method", "", "small_init");
    add(writer, "output_layer_init_method", "", "wang_init");
}

static void add_data(Writer *writer, const Answers *answers) {
    const char *vocabulary = or_else(answers->vocab_file, NULL);
    const char *merges = or_else(answers->merge_file, NULL);
    const char *likely = !vocabulary && !merges ? "CharLevelTokenizer"
                         : merges || string_ends_with(vocabulary, "vocab.json") ? "GPT2BPETokenizer"
                         : string_ends_with(vocabulary, ".model")               ? "SPMTokenizer"
                                                                                : "HFTokenizer";
    text_printf(&writer->page, "\n# The data, as neox preprocess_data wrote it.\n");
    add_answer(writer, "data_path", "without .bin or .idx",
               or_else(answers->data_path, "data/corpus_text_document"));
    add(writer, "split", "shares for training, validation and test", "98, 1, 1");
    add_answer(writer, "tokenizer_type", "the one that made the data",
               or_else(answers->tokenizer_type, likely));
    add_answer(writer, "vocab_file", "", vocabulary);
    add_answer(writer, "merge_file", "", merges);
}

// A wrong number is reported when the config is checked; until then it counts as `fallback`.
static int count_or(const char *answer, int fallback) {
    double number;
    return answer && parse_number(answer, &number) && number >= 1 && number <= 1 << 24 ? (int)number
                                                                                       : fallback;
}

static bool read_companion(Writer *writer, const Answers *answers, Error *error) {
    log_set_quiet(true); // the last check gives its notices
    bool ok = load(writer, answers, CONFIG_FOR_SHOW, &writer->companion, error);
    log_set_quiet(false);
    return ok && (!answers->train_batch_size || !companion_sets(writer, "train_batch_size") ||
                  fail_input(error, "%s sets train_batch_size; leave out --train-batch-size",
                             config_where(&writer->companion, "train_batch_size")));
}

// Returns the micro-batch to write, or 0 if it follows from the companion.
static int add_batch(Writer *writer, const Answers *answers) {
    const TrainingConfig *theirs = &writer->companion.training;
    bool has_micro = companion_sets(writer, "train_micro_batch_size_per_gpu");
    bool has_steps = companion_sets(writer, "gradient_accumulation_steps");
    bool has_batch = companion_sets(writer, "train_batch_size");
    int64_t ranks = companion_sets(writer, "global_num_gpus")
                        ? parallel_replicas(&writer->companion.parallel)
                        : count_or(answers->num_gpus, 1);
    int64_t on_each = has_micro   ? theirs->train_micro_batch_size_per_gpu
                      : has_steps ? theirs->gradient_accumulation_steps
                                  : LARGEST_MICRO_BATCH;
    int64_t usual = has_batch ? theirs->train_batch_size : round_up(32, ranks * on_each);
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, usual);
    if (answers->train_batch_size || !(has_batch || (has_micro && has_steps)))
        add_answer(writer, "train_batch_size", "samples in a step, over all ranks",
                   or_else(answers->train_batch_size, text));
    int micro = has_micro || has_steps ? 0 : LARGEST_MICRO_BATCH;
    while (micro > 1 && count_or(answers->train_batch_size, (int)usual) % (ranks * micro))
        micro--;
    return micro;
}

static void add_optimizer(Writer *writer, const Size *size) {
    const Recipe *recipe = writer->recipe;
    char momentum[32] = "";
    if (size == recipe->sizes && recipe->tiny_momentum > 0)
        snprintf(momentum, sizeof momentum, ", momentum: %g", recipe->tiny_momentum);
    if (companion_sets(writer, "optimizer.params.lr"))
        return;
    if (companion_sets(writer, "optimizer.type") ||
        companion_sets(writer, "optimizer.params.betas"))
        add(writer, "optimizer.params.lr", "", "%.1e", size->lr);
    else
        add(writer, "optimizer", "", "{type: %s, params: {lr: %.1e, betas: [0.9, 0.95]%s}}",
            recipe->optimizer, size->lr, momentum);
}

static void add_schedule(Writer *writer, const Size *size) {
    const Recipe *recipe = writer->recipe;
    bool has_lr = companion_sets(writer, "optimizer.params.lr");
    if (!companion_sets(writer, "lr_decay_style")) {
        add(writer, "lr_decay_style", "", "%s", recipe->decay_style);
        if (recipe->decay_fraction)
            add(writer, "wsd_decay_fraction", "the last share of the steps", "%s",
                recipe->decay_fraction);
    }
    if (!companion_sets(writer, "warmup"))
        add(writer, "warmup", "a share of the steps", "%s", recipe->warmup);
    if (!companion_sets(writer, "min_lr") && recipe->final_lr > 0)
        add(writer, "min_lr", "", "%.1e",
            (has_lr ? writer->companion.optimizer.lr : size->lr) * recipe->final_lr);
}

static bool add_training(Writer *writer, const Answers *answers, const Size *size, Error *error) {
    text_printf(&writer->page, "\n# Training.\n");
    add_answer(writer, "train_iters", "optimizer steps", or_else(answers->train_iters, "1000"));
    if (answers->companion && !read_companion(writer, answers, error))
        return false;
    int micro = add_batch(writer, answers);
    add_optimizer(writer, size);
    add_schedule(writer, size);
    if (!companion_sets(writer, "precision") && !companion_sets(writer, "fp16.enabled") &&
        !companion_sets(writer, "bf16.enabled"))
        add(writer, "precision", "fp32 on a CPU that lacks it", "bfloat16");

    text_printf(&writer->page, "\n# Speed and memory. These do not change what is learned.\n");
    if (or_else(answers->num_gpus, NULL))
        add_answer(writer, "num_gpus", "ranks on each machine", answers->num_gpus);
    else
        text_printf(&writer->page, "%-*s# one rank for each GPU if unset\n", COMMENT_COLUMN,
                    "# num_gpus: 8");
    if (micro)
        add(writer, "train_micro_batch_size_per_gpu", "lower it to save memory", "%d", micro);
    if (!companion_sets(writer, "checkpoint_activations"))
        add(writer, "checkpoint_activations", "true saves memory, by computing twice", "%s",
            size->width >= 2048 ? "true" : "false");
    if (!companion_sets(writer, "zero_optimization.stage"))
        add(writer, "zero_optimization", "2 and 3 divide more among the ranks", "{stage: 1}");
    return true;
}

static void add_outputs(Writer *writer, const Answers *answers) {
    const char *folder = or_else(answers->folder, "run");
    char *checkpoints = string_format("%s/checkpoints", folder);
    char *logs = string_format("%s/logs", folder);
    text_printf(&writer->page, "\n# Outputs.\n");
    add_answer(writer, "save", "the same command resumes from here", checkpoints);
    add(writer, "checkpoint_factor", "steps between checkpoints", "500");
    add(writer, "keep_last_n_checkpoints", "", "3");
    add_answer(writer, "log_dir", "gets metrics.jsonl", logs);
    add(writer, "log_interval", "", "10");
    add(writer, "eval_interval", "", "250");
    add(writer, "eval_iters", "batches in an evaluation", "10");
    free(checkpoints);
    free(logs);
}

static const Recipe *find_recipe(const char *name, Error *error) {
    for (const Recipe *recipe = recipes; recipe < recipes + COUNT_OF(recipes); recipe++)
        if (strcasecmp(recipe->name, name) == 0)
            return recipe;
    fail_input(error, "the recipe is %s; give " STARTER_RECIPES, excerpt_text(name).text);
    return NULL;
}

static const Size *find_size(const Recipe *recipe, const char *name, Error *error) {
    for (const Size *size = recipe->sizes; size->name; size++)
        if (strcasecmp(size->name, name) == 0)
            return size;
    fail_input(error, "the size is %s; give one of %s, which the %s recipe has",
               excerpt_text(name).text, recipe->size_names, recipe->name);
    return NULL;
}

bool starter_write(const Answers *answers, ConfigPurpose purpose, Text *yaml, Error *error) {
    const Recipe *recipe = find_recipe(or_else(answers->recipe, "pythia"), error);
    const Size *size = recipe ? find_size(recipe, or_else(answers->size, "14M"), error) : NULL;
    if (!size)
        return false;

    Writer writer = {recipe};
    text_printf(&writer.page,
                "# `neox train` runs this file, and `neox config` shows what it leaves to "
                "defaults.\n# docs/config-keys.md lists every key.\n");
    add_model(&writer, answers, size);
    add_data(&writer, answers);
    bool ok = add_training(&writer, answers, size, error);
    add_outputs(&writer, answers);

    Config config = {0};
    // The machines that a companion asks for need not be at hand yet.
    ok = ok &&
         load(&writer, answers, answers->companion ? CONFIG_FOR_SHOW : purpose, &config, error);
    if (ok)
        text_append(yaml, writer.page.data, writer.page.length);
    config_free(&config);
    config_free(&writer.companion);
    for (size_t i = 0; i < writer.count; i++)
        free(writer.overrides[i]);
    text_free(&writer.page);
    return ok;
}
