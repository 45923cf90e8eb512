#include "data/loader/selection.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "config/growth.h"
#include "data/loader/blend.h"
#include "data/loader/examples.h"
#include "data/loader/labels.h"
#include "data/loader/remainder.h"
#include "data/loader/shuffle.h"

const char *const split_names[SPLIT_COUNT + 1] = {"train", "valid", "test", NULL};
const char *const split_titles[SPLIT_COUNT] = {"training", "validation", "test"};

static bool blame(const Config *config, const char *key, Error *error) {
    return fail_within(error, "%s (%s)", key, config_where(config, key));
}

bool selection_blame(const Selection *selection, const Config *config, Error *error) {
    return selection->list_key && blame(config, selection->list_key, error);
}

typedef struct {
    const char *key, *prefix;
} Named;

_Static_assert((int)SPLIT_VALID == FOLDER_VALIDATION && (int)SPLIT_TEST == FOLDER_TEST,
               "a split stands for a folder's of the same number");

// `listed` is the source's place in its split's lists; data_path has empty ones.
static bool open_examples(Sources *sources, const Config *config, Split split, int64_t listed,
                          const char *key, Source *source, Error *error) {
    PathLists lists = config_path_lists(&config->data, split);
    const TextList companions[COMPANION_COUNT] = {lists.rejected, lists.rejected_labels,
                                                  lists.rewards};
    const char *paths[COMPANION_COUNT], *model = config->data.precompute_model_name;
    for (Companion i = 0; i < COMPANION_COUNT; i++)
        paths[i] = companions[i].count ? companions[i].items[listed] : NULL;
    return (examples_open(sources, source, config->model.train_impl, paths, error) ||
            blame(config, key, error)) &&
           (!model || !config_has_reference(config) ||
            examples_open_references(source->examples, model, error) ||
            blame(config, "precompute_model_name", error));
}

static Source *open_source(Sources *sources, const Config *config, Split split, int64_t listed,
                           Named text, Named labels, Error *error) {
    Source *source = sources_open(sources, text.prefix, (FolderSplitKind)split, error);
    bool ok = (source || blame(config, text.key, error)) &&
              (!labels.prefix || source_open_labels(source, labels.prefix, error) ||
               blame(config, labels.key, error)) &&
              (config->model.train_impl == TRAIN_IMPL_NORMAL ||
               open_examples(sources, config, split, listed, text.key, source, error));
    return ok ? source : NULL;
}

static bool is_default_part(const Config *config, Split split) {
    return config->data.data_path && split != SPLIT_TRAIN &&
           strcmp(config_where(config, "split"), "default") == 0;
}

// Whether its documents are samples already, as Pythia's are. To join them would shift each by a
// token more than the last.
static bool holds_samples(const DocumentRange *range) {
    int64_t capacity = range->rules.seq_length + 1;
    return range->longest == capacity &&
           range->token_count == capacity * (range->rules.end - range->rules.first);
}

// A padded sample stands in for a `packed` one where a default leaves too little text: `split`, or
// in fine-tuning the seq_length that comes with the model.
static DocumentRange measure(Source *source, const Config *config, Split split, Span documents) {
    int64_t seed = config->data.shuffle ? config->training.seed : SEED_UNSHUFFLED;
    DocumentRange range =
        range_measure(source, (PackingRules){
                                  .first = documents.begin,
                                  .end = documents.end,
                                  .method = packing_method(config->data.pack_impl),
                                  .allow_chopped = config->data.allow_chopped,
                                  .seq_length = config->model.seq_length,
                                  .seed = seed,
                              });
    if (!config->data.shuffle && range.rules.method == PACK_IMPL_PACKED && holds_samples(&range))
        range.rules.method = PACK_IMPL_UNPACKED;
    bool may_pad = (is_default_part(config, split) || config->checkpoint.finetune) &&
                   (split != SPLIT_TRAIN || !config_replays_epochs(config));
    if (may_pad && range.rules.method == PACK_IMPL_PACKED && !range_makes_a_sample(&range))
        range.rules.method = PACKING_EPOCH_A_SAMPLE;
    return range;
}

bool selection_is_short(const Selection *selection) {
    return selection->count == 1 && selection->ranges->rules.method == PACKING_EPOCH_A_SAMPLE;
}

// A line for each kind that is left out or cut.
static void list_lost_examples(const DocumentRange *range, Text *lines) {
    const PackingRules *rules = &range->rules;
    examples_describe(range->source->examples, (Span){rules->first, rules->end},
                      (ExampleLimits){rules->seq_length, rules->allow_chopped}, lines);
}

// Why a range makes no sample, to follow "X has". The caller frees it.
static char *describe_shortage(const Config *config, const DocumentRange *range) {
    Label capacity = label_count(config->model.seq_length + 1);
    if (range->source->examples) {
        Text text = {0};
        text_printf(&text, "no usable example:");
        list_lost_examples(range, &text);
        return text.data;
    }
    if (range->long_count)
        return string_format("no document of at most %s tokens (seq_length + 1); raise seq_length, "
                             "or set allow_chopped (%s) to true",
                             capacity.text, config_where(config, "allow_chopped"));
    return string_format("%s tokens, too few for one sample of %s (seq_length + 1)",
                         label_count(range->token_count).text, capacity.text);
}

static bool is_folders_own(const Sources *sources, const Config *config, Split split) {
    return split != SPLIT_TRAIN &&
           raw_data_find(sources->raw, config->data.data_path, (FolderSplitKind)split);
}

// The first part absorbs the rounding. A split that a folder has of its own takes no share.
static Span part_of(const Sources *sources, const Config *config, int64_t documents, Split split) {
    double shares[SPLIT_COUNT];
    config_split_shares(config->data.split, shares);
    for (Split other = 0; other < SPLIT_COUNT; other++)
        shares[other] *= !is_folders_own(sources, config, other);
    if (shares[0] + shares[1] + shares[2] == 0)
        shares[SPLIT_TRAIN] = 1;
    double total = shares[0] + shares[1] + shares[2];
    int64_t bounds[SPLIT_COUNT + 1] = {0};
    for (int i = 0; i < SPLIT_COUNT; i++)
        bounds[i + 1] = bounds[i] + (int64_t)nearbyint(shares[i] / total * (double)documents);
    int64_t excess = bounds[SPLIT_COUNT] - documents;
    for (int i = 1; i <= SPLIT_COUNT; i++)
        bounds[i] = max_i64(bounds[i] - excess, 0);
    return (Span){bounds[split], bounds[split + 1]};
}

// How a part of data_path comes to be so small, and what would help. The caller frees it.
static char *explain_part(const Config *config, Split split, const Source *source, Span part) {
    int64_t total = source->text.document_count;
    Text text = {0};
    text_printf(&text, "split \"%s\" (%s) gives %s %s of the %s document%s in %s",
                config->data.split, config_where(config, "split"), split_titles[split],
                span_length(part) ? label_count(span_length(part)).text : "none",
                label_count(total).text, total == 1 ? "" : "s", source->name);
    if (total < SPLIT_COUNT)
        text_printf(&text, "; it deals out whole documents, and a text file is one, so preprocess "
                           "more files or a .jsonl with a document a line");
    else
        text_printf(&text, "; give it a larger share, or add documents");
    return text.data;
}

// A held-out part may be missing if it was given no documents, or if nobody asked for it.
static bool do_without_part(Selection *selection, const Config *config, Split split, Span part,
                            Error *error) {
    const DocumentRange *range = selection->ranges;
    const char *title = split_titles[split];
    char *explanation = explain_part(config, split, range->source, part);
    char *shortage = describe_shortage(config, range);
    if (split != SPLIT_TRAIN && span_length(part) == 0)
        selection->absence = string_format("there is no %s data: %s", title, explanation);
    else if (is_default_part(config, split))
        selection->absence = string_format("there is no %s data: its part of %s has %s", title,
                                           config->data.data_path, shortage);
    else if (range->long_count || (range->source->examples && span_length(part) > 0))
        error_set(error, ERROR_INPUT, "the %s data has %s", title, shortage);
    else
        error_set(error, ERROR_INPUT, "the %s data has %s: %s%s%s", title, shortage, explanation,
                  range->token_count > 1 ? ", or lower seq_length" : "",
                  split == SPLIT_TRAIN ? "" : ", or set eval_iters to 0");
    free(shortage);
    free(explanation);
    selection->count = 0;
    return selection->absence != NULL;
}

void selection_allocate(Selection *selection, int64_t count) {
    selection->count = count;
    selection->ranges = memory_new((size_t)count, sizeof *selection->ranges);
    selection->weights = memory_new((size_t)count, sizeof *selection->weights);
}

static bool fail_small_dataset(const Config *config, const DocumentRange *range, Error *error) {
    char *shortage = describe_shortage(config, range);
    bool is_explained = range->long_count || range->source->examples;
    error_set(error, ERROR_INPUT, "%s has %s%s%s", range->source->name, shortage,
              is_explained ? "" : "; add text to it",
              is_explained || range->token_count < 2 ? "" : ", or lower seq_length");
    free(shortage);
    return false;
}

static bool open_part(Selection *selection, Sources *sources, const Config *config, Split split,
                      Error *error) {
    const DataConfig *data = &config->data;
    bool is_own = is_folders_own(sources, config, split);
    Source *source = is_own ? NULL : sources->divided;
    if (!source)
        source = open_source(sources, config, is_own ? split : SPLIT_TRAIN, 0,
                             (Named){"data_path", data->data_path},
                             (Named){"label_data_path", data->label_data_path}, error);
    if (!source)
        return false;
    if (!is_own)
        sources->divided = source;
    selection_allocate(selection, 1);
    int64_t documents = source->text.document_count;
    Span part = is_own ? (Span){0, documents} : part_of(sources, config, documents, split);
    selection->ranges[0] = measure(source, config, split, part);
    selection->weights[0] = 1;
    return range_makes_a_sample(selection->ranges) ||
           (is_own ? fail_small_dataset(config, selection->ranges, error)
                   : do_without_part(selection, config, split, part, error));
}

static bool open_list(Selection *selection, Sources *sources, const Config *config, Split split,
                      Error *error) {
    PathLists lists = config_path_lists(&config->data, split);
    bool by_size = config->data.weight_by_num_documents;
    selection->list_key = lists.paths_key;
    selection_allocate(selection, lists.paths.count);
    for (int64_t i = 0; i < selection->count; i++) {
        Named labels = {lists.labels_key, lists.labels.count ? lists.labels.items[i] : NULL};
        Source *source = open_source(sources, config, split, i,
                                     (Named){lists.paths_key, lists.paths.items[i]}, labels, error);
        if (!source)
            return false;
        int64_t documents = source->text.document_count;
        DocumentRange *range = &selection->ranges[i];
        *range = measure(source, config, split, (Span){0, documents});
        if (!range_makes_a_sample(range) && !fail_small_dataset(config, range, error))
            return selection_blame(selection, config, error);
        selection->weights[i] = by_size ? (double)documents : lists.weights.items[i];
    }
    if (by_size)
        blend_weigh_by_size(selection->weights, selection->count,
                            config->data.weighted_sampler_alpha);
    return true;
}

static bool count_samples(const DocumentRange *range, int64_t epochs, int64_t *samples,
                          Error *error) {
    const PackingRules *rules = &range->rules;
    if ((double)epochs * (double)(rules->end - rules->first) > 0x1p33 ||
        (double)epochs * (double)range->token_count > 0x1p56)
        return fail_input(error, "%s epochs of %s are too many to put in order; lower train_epochs",
                          label_count(epochs).text, range->source->name);
    return rules->method == PACKING_BEST_FIT ? remainder_count_epochs(range, epochs, samples, error)
                                             : packing_count_epochs(range, epochs, samples, error);
}

// Weights in proportion to the samples make the blend use up all the ranges together.
static bool count_epochs(Selection *selection, int64_t epochs, Error *error) {
    selection->samples = memory_new((size_t)selection->count, sizeof *selection->samples);
    for (int64_t i = 0; i < selection->count; i++) {
        if (!count_samples(&selection->ranges[i], epochs, &selection->samples[i], error))
            return false;
        if (selection->count > 1)
            selection->weights[i] = (double)selection->samples[i];
    }
    return true;
}

bool selection_open(Selection *selection, Sources *sources, const Config *config, Split split,
                    Error *error) {
    *selection = (Selection){.replays = config_replays_epochs(config)};
    int64_t epochs =
        split == SPLIT_TRAIN && !selection->replays ? config->training.train_epochs : 0;
    return (config->data.data_path ? open_part : open_list)(selection, sources, config, split,
                                                            error) &&
           (epochs == 0 || count_epochs(selection, epochs, error));
}

void selection_free(Selection *selection) {
    free(selection->ranges);
    free(selection->weights);
    free(selection->samples);
    free(selection->absence);
    *selection = (Selection){0};
}

static void describe_range(const DocumentRange *range, Split split) {
    const PackingRules *rules = &range->rules;
    const char *prefix = range->source->name;
    Label capacity = label_count(rules->seq_length + 1);
    if (rules->method == PACKING_EPOCH_A_SAMPLE)
        log_notice("the %s documents in %s have %s tokens, too few to fill a sample of %s "
                   "(seq_length + 1), so their sample is padded",
                   split_titles[split], prefix, label_count(range->token_count).text,
                   capacity.text);
    else if (rules->method != PACK_IMPL_PACKED && range->long_count)
        log_notice("%s of the %s %s documents in %s have over %s tokens (seq_length + 1), and %s",
                   label_count(range->long_count).text, label_count(rules->end - rules->first).text,
                   split_titles[split], prefix, capacity.text,
                   rules->allow_chopped ? "lose their ends" : "are left out");
}

// Only raw data, which is small as a rule, has all its labels looked at.
static void note_untrained(const DocumentRange *range, Split split) {
    const Source *source = range->source;
    const PackingRules *rules = &range->rules;
    if (!source->labels.prefix || source->examples || rules->method == PACK_IMPL_PACKED)
        return;
    int64_t capacity = rules->seq_length + 1, count = 0;
    for (int64_t document = rules->first; document < rules->end; document++) {
        int64_t length = dataset_length(&source->labels, document);
        if (length > capacity ? rules->allow_chopped : source->cached != NULL)
            count += !labels_have_target(&source->labels, document, min_i64(length, capacity));
    }
    file_release_pages(&source->labels.tokens);
    if (count > 0)
        log_notice("%s of the %s %s documents in %s have no trained token in their first %s",
                   label_count(count).text, label_count(rules->end - rules->first).text,
                   split_titles[split], source->name, label_count(capacity).text);
}

static bool check_ids(const Source *source, int64_t first, int64_t end, int64_t budget,
                      Error *error) {
    bool ok = dataset_check_ids(&source->text, first, end, budget, error) &&
              (!source->labels.prefix || labels_check(&source->labels, first, end, budget, error));
    file_release_pages(&source->text.tokens);
    return ok;
}

static bool check_examples(const DocumentRange *range, Split split, int64_t budget, Error *error) {
    const Source *source = range->source, *rejected = source->examples->sides[1];
    int64_t first = range->rules.first, end = range->rules.end;
    Text lines = {0};
    list_lost_examples(range, &lines);
    if (lines.length)
        log_warning("of the %s %s %s in %s:%s", label_count(end - first).text, split_titles[split],
                    rejected ? "pairs" : "examples", source->name, lines.data);
    text_free(&lines);
    return !rejected || check_ids(rejected, first, end, budget, error);
}

bool selection_check(const Selection *selection, const Config *config, Split split, int64_t budget,
                     Error *error) {
    for (int64_t i = 0; i < selection->count; i++) {
        const DocumentRange *range = &selection->ranges[i];
        const Source *source = range->source;
        int64_t first = range->rules.first, end = range->rules.end;
        int64_t share = budget / selection->count;
        if (!check_ids(source, first, end, share, error) ||
            (source->examples && !check_examples(range, split, share, error)))
            return selection_blame(selection, config, error);
        describe_range(range, split);
        note_untrained(range, split);
    }
    return true;
}

int64_t split_demand(const TrainingConfig *training, Split split) {
    if (split == SPLIT_TRAIN)
        return ramp_samples_in(ramp_of(training), 0, training->train_iters);
    int64_t rounds = split == SPLIT_VALID ? training->train_iters / training->eval_interval + 1 : 1;
    int64_t samples;
    bool overflows =
        __builtin_mul_overflow(rounds, training->eval_iters * training->train_batch_size, &samples);
    return overflows ? INT64_MAX : samples;
}

static int64_t epoch_demand(const DocumentRange *range) {
    return range->rules.method == PACK_IMPL_PACKED ? PACKING_ONE_EPOCH : 1;
}

void selection_demands(const Selection *selection, const TrainingConfig *training, Split split,
                       int64_t *demands) {
    if (selection->samples)
        memcpy(demands, selection->samples, selection->count * sizeof *demands);
    else if (selection->replays)
        for (int64_t i = 0; i < selection->count; i++)
            demands[i] = epoch_demand(&selection->ranges[i]);
    else if (selection->list_key)
        blend_demands((FloatList){selection->weights, selection->count},
                      split_demand(training, split), demands);
    else
        demands[0] = split_demand(training, split);
}

// As in GPT-NeoX, it is one sample short for each dataset.
int64_t selection_epoch_samples(const Selection *selection) {
    int64_t samples = 0;
    for (const DocumentRange *range = selection->ranges;
         range < selection->ranges + selection->count; range++)
        samples += packing_count_samples(range, epoch_demand(range)) - 1;
    return samples;
}
