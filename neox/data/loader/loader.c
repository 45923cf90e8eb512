#include "data/loader/loader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "config/inherit.h"
#include "data/loader/fitting.h"
#include "data/loader/position_json.h"
#include "data/loader/stream.h"

enum {
    CHECKED_TOKENS = 1 << 27 // of each split, before the first step
};

struct Loader {
    Sources sources;
    Stream streams[SPLIT_COUNT];
    int64_t evaluation_batches[SPLIT_COUNT];
    int64_t period; // if not 0, every evaluation of so many batches has the same ones
    TrainImpl objective;
    BatchShape shape;      // the config's
    DataPosition position; // in the training data
};

static Loader *loader_create(Config *config, const RawData *raw, int64_t vocabulary_size,
                             const Config *stored) {
    fit_config_to_data(config, raw, stored);
    Loader *loader = memory_new(1, sizeof *loader);
    loader->sources = (Sources){.vocabulary_size = vocabulary_size, .raw = raw};
    loader->objective = config->model.train_impl;
    loader->shape = (BatchShape){config->training.train_batch_size, config->model.seq_length,
                                 model_sample_sequences(&config->model)};
    return loader;
}

void loader_close(Loader *loader) {
    if (!loader)
        return;
    for (Split split = 0; split < SPLIT_COUNT; split++)
        stream_free(&loader->streams[split]);
    position_free(&loader->position);
    sources_close(&loader->sources);
    free(loader);
}

static bool select_split(Loader *loader, const Config *config, Split split, int64_t checked_tokens,
                         Error *error) {
    Selection *selection = &loader->streams[split].selection;
    return selection_open(selection, &loader->sources, config, split, error) &&
           selection_check(selection, config, split, checked_tokens, error);
}

// The position of a run that has had one config throughout.
static bool assume_position(DataPosition *position, Config config, Error *error) {
    Sources sources = {.vocabulary_size = INT32_MAX};
    Selection selection;
    bool ok = selection_open(&selection, &sources, &config, SPLIT_TRAIN, error) &&
              position_continue(position, &selection, &config, 0, error);
    selection_free(&selection);
    sources_close(&sources);
    if (!ok)
        position_free(position);
    return ok;
}

static bool restore_position(DataPosition *position, const Config *config, const DataStart *start,
                             Error *error) {
    if (start->position)
        return position_from_json(position, start->position, start->step, error);
    if (assume_position(position, *start->config, error))
        return true;
    log_notice("%s has no position in the data, and its datasets cannot be opened (%s); the "
               "config's are taken to be the same ones, moved",
               start->checkpoint, error->message);
    Config moved = *start->config;
    moved.data = config->data;
    moved.data.pack_impl = start->config->data.pack_impl;
    moved.data.allow_chopped = start->config->data.allow_chopped;
    return assume_position(position, moved, error);
}

static void warn_of_unequal_sizes(const Selection *selection) {
    const double tolerance = 1.1;
    const DocumentRange *largest = selection->ranges;
    for (int64_t i = 1; i < selection->count; i++)
        if (selection->ranges[i].token_count > largest->token_count)
            largest = &selection->ranges[i];
    int64_t share = selection_epoch_samples(selection) / selection->count + 1;
    int64_t samples = packing_count_samples(largest, PACKING_ONE_EPOCH);
    if ((double)samples > tolerance * (double)(share + 1))
        log_warning("train_epochs blends the datasets equally, so it reads only %s of the %s "
                    "samples in %s; merge the datasets to read each sample once an epoch",
                    label_count(share).text, label_count(samples).text, largest->source->name);
}

// For a split that is put in order as so many epochs, and no more.
static void note_tails(const Selection *selection, int64_t epochs, Split split) {
    for (int64_t i = 0; i < selection->count; i++) {
        const DocumentRange *range = &selection->ranges[i];
        int64_t tail = (epochs * range->token_count - 1) % range->rules.seq_length;
        if (range->rules.method == PACK_IMPL_PACKED && tail > 0)
            log_notice("%s: the last %s %s tokens are left out%s, as too few for a packed sample",
                       range->source->name, label_count(tail).text, split_titles[split],
                       epochs > 1 ? " of one epoch" : "");
    }
}

// All that can be known of the training data without putting it in order.
static bool outline_training(Loader *loader, Config *config, const DataStart *start,
                             int64_t checked_tokens, Error *error) {
    const Selection *selection = &loader->streams[SPLIT_TRAIN].selection;
    if (!select_split(loader, config, SPLIT_TRAIN, checked_tokens, error))
        return false;
    if (start && !restore_position(&loader->position, config, start, error))
        return fail_within(error, "%s", start->checkpoint);
    if (!position_continue(&loader->position, selection, config, start ? start->step : 0, error))
        return false;
    if (selection->replays)
        warn_of_unequal_sizes(selection);
    return true;
}

static bool fail_too_long(const Stream *stream, const Config *config, Split split, Error *error) {
    if (error->kind == ERROR_RUN && !config->training.train_epochs)
        error_set(error, ERROR_RUN, "%s; lower %s", error->message,
                  split == SPLIT_TRAIN ? "train_iters"
                                       : "eval_iters, or train_iters / eval_interval");
    return selection_blame(&stream->selection, config, error);
}

static bool order_training(Loader *loader, const Config *config, Error *error) {
    Stream *stream = &loader->streams[SPLIT_TRAIN];
    return stream_order_phase(stream, &loader->position, &config->data, error) ||
           fail_too_long(stream, config, SPLIT_TRAIN, error);
}

static void report_change(const Loader *loader, const DataStart *start) {
    const Stream *stream = &loader->streams[SPLIT_TRAIN];
    if (loader->position.count == 1 ||
        position_last(&loader->position)->first_step != start->step || stream->length == 0)
        return;
    log_notice("after step %" PRId64 " the run goes on with the text that it has not read; %s of "
               "the %s samples to come are repeats%s",
               start->step, stream->repeats ? label_count(stream->repeats).text : "none",
               label_count(stream->length).text,
               stream->repeats ? ", since the run is longer than its data" : "");
}

static bool open_held_out_split(Loader *loader, const Config *config, Split split, Error *error) {
    Stream *stream = &loader->streams[split];
    if (config->training.eval_iters == 0) {
        stream->selection.absence =
            string_format("there is no %s data: eval_iters is 0 (%s)", split_titles[split],
                          config_where(config, "eval_iters"));
        return true;
    }
    if (!select_split(loader, config, split, CHECKED_TOKENS, error))
        return false;
    if (loader_has(loader, split) && config_is_finetuning_default(config, "eval_iters")) {
        bool ok = stream_order_once(stream, &config->data, error);
        note_tails(&stream->selection, 1, split);
        loader->evaluation_batches[split] =
            min_i64(divide_up(stream->length, loader->shape.samples), config->training.eval_iters);
        loader->period = config->training.eval_iters;
        return ok;
    }
    bool one_will_do = selection_is_short(&stream->selection) &&
                       strcmp(config_where(config, "eval_iters"), "default") == 0;
    loader->evaluation_batches[split] = one_will_do ? 1 : config->training.eval_iters;
    return !loader_has(loader, split) || stream_order_held_out(stream, config, split, error) ||
           fail_too_long(stream, config, split, error);
}

// Closes the loader unless all is well.
static Loader *finish_opening(Loader *loader, bool ok, const Config *config, Error *error) {
    if (ok && open_held_out_split(loader, config, SPLIT_VALID, error) &&
        open_held_out_split(loader, config, SPLIT_TEST, error))
        return loader;
    loader_close(loader);
    return NULL;
}

Loader *loader_open(Config *config, const RawData *raw, int64_t vocabulary_size,
                    const DataStart *start, Error *error) {
    Loader *loader = loader_create(config, raw, vocabulary_size, start ? start->config : NULL);
    bool ok = outline_training(loader, config, start, CHECKED_TOKENS, error) &&
              order_training(loader, config, error);
    const Selection *training = &loader->streams[SPLIT_TRAIN].selection;
    if (ok && config->training.train_epochs && raw_data_is_named(config))
        note_tails(training, training->replays ? 1 : config->training.train_epochs, SPLIT_TRAIN);
    if (ok && start)
        report_change(loader, start);
    return finish_opening(loader, ok, config, error);
}

Loader *loader_open_held_out(Config *config, const RawData *raw, int64_t vocabulary_size,
                             const Config *stored, Error *error) {
    Loader *loader = loader_create(config, raw, vocabulary_size, stored);
    bool ok = !config->training.train_epochs || outline_training(loader, config, NULL, 0, error);
    loader->streams[SPLIT_TRAIN].selection.absence = string_format("the training data is not open");
    return finish_opening(loader, ok, config, error);
}

bool loader_measure(Config *config, const RawData *raw, SplitSize *size, Error *error) {
    Loader *loader = loader_create(config, raw, INT32_MAX, NULL);
    bool ok = outline_training(loader, config, NULL, 0, error);
    if (ok)
        *size = loader_size(loader, SPLIT_TRAIN);
    loader_close(loader);
    return ok;
}

bool loader_has(const Loader *loader, Split split) {
    return !loader_absence(loader, split);
}

const char *loader_absence(const Loader *loader, Split split) {
    return loader->streams[split].selection.absence;
}

SplitSize loader_size(const Loader *loader, Split split) {
    const Selection *selection = &loader->streams[split].selection;
    SplitSize size = {0};
    for (int64_t i = 0; i < selection->count; i++) {
        const DocumentRange *range = &selection->ranges[i];
        size.documents += range->rules.end - range->rules.first;
        size.tokens += range->token_count;
        size.samples_per_epoch += stream_epoch_samples(&loader->streams[split], i);
    }
    return size;
}

int64_t loader_evaluation_batches(const Loader *loader, Split split) {
    return loader->evaluation_batches[split];
}

int64_t loader_fingerprint(const Loader *loader) {
    const Selection *selection = &loader->streams[SPLIT_TRAIN].selection;
    uint64_t hash = 0;
    for (int64_t i = 0; i < selection->count; i++) {
        const Source *source = selection->ranges[i].source;
        hash = source_fingerprint(&source->text, hash);
        if (source->labels.prefix)
            hash = source_fingerprint(&source->labels, hash);
        const Examples *examples = source->examples;
        if (examples)
            hash = source_fingerprint(
                examples->sides[1] ? &examples->sides[1]->text : &examples->rewards, hash);
    }
    return (int64_t)(hash >> 12) + 1; // few enough bits for any reader of JSON
}

json_t *loader_position(const Loader *loader) {
    return position_to_json(&loader->position);
}

json_t *loader_step_sizes(const Loader *loader) {
    json_t *sizes = json_array();
    for (int64_t i = 0; i < loader->position.count; i++) {
        const DataPhase *phase = &loader->position.phases[i];
        json_array_append_new(sizes, json_pack("[II]", (json_int_t)phase->first_step,
                                               (json_int_t)phase->batch.full * loader->shape.sides *
                                                   phase_seq_length(phase)));
    }
    return sizes;
}

static bool select_phase(Loader *loader, Selection *selection, const DataPhase *phase,
                         Error *error) {
    Sources *sources = &loader->sources;
    selection_allocate(selection, phase->source_count);
    for (int64_t i = 0; i < phase->source_count; i++) {
        const PhaseSource *described = &phase->sources[i];
        Source *source = sources_open(sources, described->path, FOLDER_TRAIN, error);
        if (!source ||
            (described->label_path && !source_open_labels(source, described->label_path, error)) ||
            (loader->objective != TRAIN_IMPL_NORMAL &&
             !examples_open(sources, source, loader->objective,
                            (const char *const *)described->companions, error)))
            return false;
        if (!phase_source_fits(described, source))
            return fail_input(error, "%s has other documents now", described->path);
        selection->ranges[i] = range_measure(source, described->reading.rules);
        selection->weights[i] = phase->weights[i];
    }
    return true;
}

bool loader_rewind(Loader *loader, const Config *config, int64_t batch, Error *error) {
    if (batch >= position_last(&loader->position)->first_step)
        return true;
    position_rewind(&loader->position, batch);
    Stream *stream = &loader->streams[SPLIT_TRAIN];
    stream_free(stream);
    if (!select_phase(loader, &stream->selection, position_last(&loader->position), error))
        return fail_within(error, "the data that the run had at step %" PRId64, batch + 1);
    return order_training(loader, config, error);
}

BatchShape loader_batch_shape(const Loader *loader, Split split, int64_t batch) {
    if (split != SPLIT_TRAIN)
        return loader->shape;
    const DataPhase *phase = position_last(&loader->position);
    return (BatchShape){phase_batch_size(phase, batch), phase_seq_length(phase),
                        loader->shape.sides};
}

int64_t loader_tokens_before(const Loader *loader, Split split, int64_t batch) {
    return split == SPLIT_TRAIN ? position_tokens_before(&loader->position, batch)
                                : batch * loader->shape.samples * loader->shape.seq_length;
}

// Of the split's stream.
static int64_t first_item(const Loader *loader, Split split, int64_t batch) {
    if (split == SPLIT_TRAIN)
        return phase_samples(position_last(&loader->position), batch);
    return (loader->period ? batch % loader->period : batch) * loader->shape.samples;
}

bool loader_read(Loader *loader, Split split, int64_t batch, int64_t row, Sample *sample,
                 Error *error) {
    BatchShape shape = loader_batch_shape(loader, split, batch);
    Stream *stream = &loader->streams[split];
    int64_t item = first_item(loader, split, batch) + row / shape.sides;
    if (loader->objective == TRAIN_IMPL_NORMAL)
        return stream_read(stream, item, sample, error);
    Example example;
    return stream_find_example(stream, item, &example, error) &&
           example_read(example, (int)(row % shape.sides), shape.seq_length, sample, error);
}

bool loader_read_mismatched(Loader *loader, Split split, int64_t batch, int64_t row, Sample *sample,
                            Error *error) {
    BatchShape shape = loader_batch_shape(loader, split, batch);
    Stream *stream = &loader->streams[split];
    int64_t first = first_item(loader, split, batch);
    Example prompt, completion = {0};
    bool ok = stream_find_example(stream, first + row, &prompt, error);
    while (ok && prompt.of && !completion.of) {
        row = (row + shape.samples - 1) % shape.samples;
        ok = stream_find_example(stream, first + row, &completion, error);
    }
    return ok && example_read_mismatched(prompt, completion, shape.seq_length, sample, error);
}

bool loader_check_files(Loader *loader, Error *error) {
    return sources_check_files(&loader->sources, error);
}
