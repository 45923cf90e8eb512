#include "data/loader.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/blend.h"
#include "data/dataset.h"
#include "data/packing.h"

enum {
    CHECKED_TOKENS = 1 << 27 // of each split, before the first step
};

const char *const split_names[SPLIT_COUNT + 1] = {"train", "valid", "test", NULL};
static const char *const split_titles[SPLIT_COUNT] = {"training", "validation", "test"};

typedef struct {
    Packing *packings; // one for each of its datasets
    int64_t packing_count;
    Blend blend; // if there are several
    SplitSize size;
    char *absence;
} Stream;

struct Loader {
    Dataset *datasets;
    int64_t dataset_count;
    int64_t seq_length;
    Stream streams[SPLIT_COUNT];
};

static int64_t samples_wanted(const TrainingConfig *training, Split split) {
    int64_t evaluations = training->train_iters / training->eval_interval + 1;
    int64_t rounds = split == SPLIT_VALID ? evaluations : 1;
    int64_t batches = split == SPLIT_TRAIN ? training->train_iters : training->eval_iters;
    int64_t samples;
    bool overflows = __builtin_mul_overflow(rounds, batches * training->train_batch_size, &samples);
    return overflows ? INT64_MAX : samples;
}

static DocumentRange measure_range(const Dataset *dataset, int64_t first, int64_t end) {
    DocumentRange range = {dataset, first, end};
    for (int64_t document = first; document < end; document++)
        range.token_count += dataset_length(dataset, document);
    return range;
}

static bool fail_too_long(Split split, Error *error) {
    return fail_run(error, "%s; lower %s", error->message,
                    split == SPLIT_TRAIN ? "train_iters"
                                         : "eval_iters, or train_iters / eval_interval");
}

// Adds one of the `range_count` ranges of a split to its stream.
static bool add_range(Stream *stream, const Config *config, Split split, DocumentRange range,
                      int64_t range_count, int64_t wanted, Error *error) {
    if (!dataset_check_ids(range.dataset, range.first, range.end, CHECKED_TOKENS / range_count,
                           error))
        return false;
    if (!stream->packings)
        stream->packings = memory_new((size_t)range_count, sizeof *stream->packings);
    Packing *packing = &stream->packings[stream->packing_count++];
    if (!packing_build(packing, range, config->model.seq_length, wanted,
                       (uint32_t)config->training.seed, error))
        return fail_too_long(split, error);
    stream->size.documents += range.end - range.first;
    stream->size.tokens += range.token_count;
    stream->size.samples += packing->sample_count;
    return true;
}

// Part i is the documents [bounds[i], bounds[i + 1]). The first part absorbs the rounding.
static void divide_documents(const char *split, int64_t count, int64_t bounds[SPLIT_COUNT + 1]) {
    double shares[SPLIT_COUNT];
    config_split_shares(split, shares);
    double total = shares[0] + shares[1] + shares[2];
    bounds[0] = 0;
    for (int i = 0; i < SPLIT_COUNT; i++)
        bounds[i + 1] = bounds[i] + (int64_t)nearbyint(shares[i] / total * (double)count);
    int64_t excess = bounds[SPLIT_COUNT] - count;
    for (int i = 1; i <= SPLIT_COUNT; i++)
        bounds[i] = max_i64(bounds[i] - excess, 0);
}

// How a part of data_path comes to be so small, and what would help. The caller frees it.
static char *explain_part(const Config *config, Split split, DocumentRange range) {
    int64_t total = range.dataset->document_count;
    Text text = {0};
    text_printf(&text, "split \"%s\" (%s) gives %s %s of the %s document%s in %s",
                config->data.split, config_where(config, "split"), split_titles[split],
                range.end > range.first ? label_count(range.end - range.first).text : "none",
                label_count(total).text, total == 1 ? "" : "s", range.dataset->prefix);
    if (total < SPLIT_COUNT)
        text_printf(&text, "; it deals out whole documents, and a text file is one, so preprocess "
                           "more files or a .jsonl with a document a line");
    else
        text_printf(&text, "; give it a larger share, or add documents");
    return text.data;
}

static bool open_part(Stream *stream, const Config *config, Split split, DocumentRange range,
                      Error *error) {
    int64_t seq_length = config->model.seq_length;
    if (range.token_count > seq_length)
        return add_range(stream, config, split, range, 1, samples_wanted(&config->training, split),
                         error);
    char *explanation = explain_part(config, split, range);
    bool is_absent = split != SPLIT_TRAIN && range.first == range.end;
    if (is_absent)
        stream->absence =
            string_format("there is no %s data: %s", split_titles[split], explanation);
    else
        error_set(error, ERROR_INPUT,
                  "the %s data has %s tokens, too few for one sample of %s (seq_length + 1): %s, "
                  "or lower seq_length%s",
                  split_titles[split], label_count(range.token_count).text,
                  label_count(seq_length + 1).text, explanation,
                  split == SPLIT_TRAIN ? "" : ", or set eval_iters to 0");
    free(explanation);
    return is_absent;
}

static bool open_data_path(Loader *loader, const Config *config, int split_count,
                           int64_t vocabulary_size, Error *error) {
    Dataset *dataset = &loader->datasets[loader->dataset_count++];
    if (!dataset_open(dataset, config->data.data_path, vocabulary_size, error))
        return fail_within(error, "data_path (%s)", config_where(config, "data_path"));
    int64_t bounds[SPLIT_COUNT + 1];
    divide_documents(config->data.split, dataset->document_count, bounds);
    for (int split = 0; split < split_count; split++)
        if (!open_part(&loader->streams[split], config, split,
                       measure_range(dataset, bounds[split], bounds[split + 1]), error))
            return false;
    return true;
}

static bool open_blend(Loader *loader, const Config *config, Split split, TextList paths,
                       const double *weights, int64_t vocabulary_size, Error *error) {
    Stream *stream = &loader->streams[split];
    int64_t wanted = samples_wanted(&config->training, split);
    for (int64_t i = 0; i < paths.count; i++) {
        Dataset *dataset = &loader->datasets[loader->dataset_count++];
        if (!dataset_open(dataset, paths.items[i], vocabulary_size, error))
            return false;
        DocumentRange range = measure_range(dataset, 0, dataset->document_count);
        if (range.token_count <= loader->seq_length)
            return fail_input(error,
                              "%s has %s tokens, too few for one sample of %s (seq_length + 1); "
                              "add text to it, or lower seq_length",
                              dataset->prefix, label_count(range.token_count).text,
                              label_count(loader->seq_length + 1).text);
        if (!add_range(stream, config, split, range, paths.count,
                       blend_demand(weights, paths.count, i, wanted), error))
            return false;
    }
    return paths.count == 1 ||
           blend_build(&stream->blend, weights, paths.count, stream->size.samples, error) ||
           fail_too_long(split, error);
}

static bool open_path_lists(Loader *loader, const Config *config, int split_count,
                            int64_t vocabulary_size, Error *error) {
    const DataConfig *data = &config->data;
    const struct {
        const char *key;
        TextList paths;
        FloatList weights;
    } lists[SPLIT_COUNT] = {
        {"train_data_paths", data->train_data_paths, data->train_data_weights},
        {"valid_data_paths", data->valid_data_paths, data->valid_data_weights},
        {"test_data_paths", data->test_data_paths, data->test_data_weights},
    };
    for (int split = 0; split < split_count; split++)
        if (!open_blend(loader, config, split, lists[split].paths, lists[split].weights.items,
                        vocabulary_size, error))
            return fail_within(error, "%s (%s)", lists[split].key,
                               config_where(config, lists[split].key));
    return true;
}

Loader *loader_open(const Config *config, int64_t vocabulary_size, Error *error) {
    const DataConfig *data = &config->data;
    int64_t listed =
        data->train_data_paths.count + data->valid_data_paths.count + data->test_data_paths.count;
    Loader *loader = memory_new(1, sizeof *loader);
    loader->datasets = memory_new(data->data_path ? 1 : (size_t)listed, sizeof *loader->datasets);
    loader->seq_length = config->model.seq_length;

    int split_count = config->training.eval_iters > 0 ? SPLIT_COUNT : 1;
    for (int split = split_count; split < SPLIT_COUNT; split++)
        loader->streams[split].absence =
            string_format("there is no %s data: eval_iters is 0 (%s)", split_titles[split],
                          config_where(config, "eval_iters"));
    if (data->data_path ? open_data_path(loader, config, split_count, vocabulary_size, error)
                        : open_path_lists(loader, config, split_count, vocabulary_size, error))
        return loader;
    loader_close(loader);
    return NULL;
}

void loader_close(Loader *loader) {
    if (!loader)
        return;
    for (Stream *stream = loader->streams; stream < loader->streams + SPLIT_COUNT; stream++) {
        for (int64_t i = 0; i < stream->packing_count; i++)
            packing_free(&stream->packings[i]);
        free(stream->packings);
        blend_free(&stream->blend);
        free(stream->absence);
    }
    for (int64_t i = 0; i < loader->dataset_count; i++)
        dataset_close(&loader->datasets[i]);
    free(loader->datasets);
    free(loader);
}

bool loader_has(const Loader *loader, Split split) {
    return !loader->streams[split].absence;
}

const char *loader_absence(const Loader *loader, Split split) {
    return loader->streams[split].absence;
}

SplitSize loader_size(const Loader *loader, Split split) {
    return loader->streams[split].size;
}

bool loader_read(const Loader *loader, Split split, int64_t first_item, int64_t count, int32_t *ids,
                 Error *error) {
    const Stream *stream = &loader->streams[split];
    for (int64_t i = 0; i < count; i++) {
        BlendPick pick = stream->packing_count > 1 ? blend_pick(&stream->blend, first_item + i)
                                                   : (BlendPick){0, first_item + i};
        if (!packing_read(&stream->packings[pick.source], pick.item,
                          ids + i * (loader->seq_length + 1), error))
            return false;
    }
    return true;
}
