// Every worker does the same: it takes the next block and a ticket, encodes the block, waits for
// the ticket's turn, and writes. So each holds one block at a time, and both the output and the
// first failure follow the order of the input.
#include "data/preprocess.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/block_encoder.h"
#include "data/dataset_writer.h"

enum {
    PROGRESS_SECONDS = 2,
    SHOWN_PROBLEMS = 5,
};

typedef struct {
    const PreprocessOptions *options;
    atomic_bool stop_reading;

    pthread_mutex_t reading;
    CorpusReader reader;
    int64_t next_ticket;

    pthread_mutex_t writing; // guards the rest
    pthread_cond_t turn_changed;
    int64_t turn;
    DatasetWriter *writers; // by key
    PreprocessReport *report;
    int problem_count;
    double start_time, progress_time;
    bool failed;
    Error *error;
} Pipeline;

static bool end_document(Pipeline *pipeline, size_t key, Error *error) {
    DatasetWriter *writer = &pipeline->writers[key];
    if (writer->open_length == 0) {
        pipeline->report->datasets[key].empty_documents++;
        return true;
    }
    int32_t eod = tokenizer_eod(pipeline->options->tokenizer);
    return (!pipeline->options->append_eod || dataset_writer_append(writer, &eod, 1, error)) &&
           dataset_writer_end_document(writer, error);
}

static bool write_field(Pipeline *pipeline, size_t key, const EncodedField *field, Error *error) {
    DatasetWriter *writer = &pipeline->writers[key];
    const int32_t *ids = field->tokens.ids;
    size_t start = 0;
    for (size_t i = 0; i < field->end_count; start = field->ends[i++])
        if (!dataset_writer_append(writer, ids + start, field->ends[i] - start, error) ||
            !end_document(pipeline, key, error))
            return false;
    return dataset_writer_append(writer, ids + start, field->tokens.count - start, error);
}

static void show_progress(Pipeline *pipeline, double bytes) {
    double now = clock_seconds(), total = (double)pipeline->options->corpus->stored_bytes;
    if (now - pipeline->progress_time < PROGRESS_SECONDS)
        return;
    pipeline->progress_time = now;
    double rate = bytes / (now - pipeline->start_time);
    Text line = {0};
    text_printf(&line, "%s read at %s/s, %s tokens", label_bytes(bytes).text,
                label_bytes(rate).text, label_count(pipeline->writers[0].token_count).text);
    if (bytes > 0 && bytes <= total)
        text_printf(&line, "; %.0f%%, %s left", 100 * bytes / total,
                    label_duration((total - bytes) / rate).text);
    log_info("%s", line.data);
    text_free(&line);
}

static bool write_block(Pipeline *pipeline, const Block *block, const BlockEncoder *encoder,
                        Error *error) {
    if (*pipeline->options->interrupted)
        return fail_run(error, "interrupted");
    for (size_t key = 0; key < pipeline->options->key_count; key++)
        if (!write_field(pipeline, key, &encoder->fields[key], error))
            return fail_within(error, "%s", block->file->path);
    pipeline->report->bad_lines += encoder->bad_lines;
    pipeline->report->replaced_bytes += encoder->replaced_bytes;
    if (encoder->first_problem && pipeline->problem_count < SHOWN_PROBLEMS) {
        pipeline->problem_count++;
        log_warning("%s", encoder->first_problem);
    }
    show_progress(pipeline, (double)block->stored_bytes);
    return true;
}

// Returns the ticket, or -1 if there is no more to do.
static int64_t take_block(Pipeline *pipeline, Block *block, bool *ok, Error *error) {
    int64_t ticket = -1;
    pthread_mutex_lock(&pipeline->reading);
    if (!pipeline->stop_reading && !corpus_reader_ended(&pipeline->reader)) {
        ticket = pipeline->next_ticket++;
        *ok = corpus_reader_next(&pipeline->reader, block, error);
        if (!*ok)
            pipeline->stop_reading = true;
    }
    pthread_mutex_unlock(&pipeline->reading);
    return ticket;
}

static void work(Pipeline *pipeline) {
    BlockEncoder encoder;
    block_encoder_open(&encoder, pipeline->options);
    Block block = {0};
    Error error;
    bool ok;
    for (int64_t ticket; (ticket = take_block(pipeline, &block, &ok, &error)) >= 0;) {
        ok = ok && block_encoder_encode(&encoder, &block, &error);

        pthread_mutex_lock(&pipeline->writing);
        while (pipeline->turn != ticket)
            pthread_cond_wait(&pipeline->turn_changed, &pipeline->writing);
        if (!pipeline->failed && !(ok && write_block(pipeline, &block, &encoder, &error))) {
            *pipeline->error = error;
            pipeline->failed = true;
            pipeline->stop_reading = true;
        }
        pipeline->turn++;
        pthread_cond_broadcast(&pipeline->turn_changed);
        pthread_mutex_unlock(&pipeline->writing);
    }
    text_free(&block.text);
    block_encoder_close(&encoder);
}

static bool check_keys(const PreprocessOptions *options, Error *error) {
    for (size_t key = 0; key < options->key_count; key++)
        for (size_t earlier = 0; earlier < key; earlier++)
            if (strcmp(options->keys[key], options->keys[earlier]) == 0)
                return fail_input(error, "--jsonl-keys has \"%s\" twice", options->keys[key]);
    for (size_t i = 0; options->key_count > 1 && i < options->corpus->count; i++)
        if (options->corpus->files[i].format != CORPUS_JSON_LINES)
            return fail_input(error,
                              "%s is plain text, which has no keys; give --jsonl-keys only one, or "
                              "leave the file out",
                              options->corpus->files[i].path);
    return true;
}

static bool open_datasets(Pipeline *pipeline, Error *error) {
    const PreprocessOptions *options = pipeline->options;
    for (size_t key = 0; key < options->key_count; key++) {
        char *prefix = string_format("%s_%s_document", options->output_prefix, options->keys[key]);
        pipeline->report->datasets[key].prefix = prefix;
        if (!dataset_writer_open(&pipeline->writers[key], prefix,
                                 tokenizer_size(options->tokenizer), error))
            return false;
    }
    return true;
}

static bool publish_datasets(Pipeline *pipeline, Error *error) {
    const PreprocessOptions *options = pipeline->options;
    for (size_t key = 0; key < options->key_count; key++) {
        DatasetWriter *writer = &pipeline->writers[key];
        DatasetReport *report = &pipeline->report->datasets[key];
        report->documents = writer->document_count;
        report->tokens = writer->token_count;
        if (report->documents == 0)
            return fail_input(error,
                              "the input has no text for %s (%s empty documents, %s bad lines); "
                              "check --input and --jsonl-keys",
                              report->prefix, label_count(report->empty_documents).text,
                              label_count(pipeline->report->bad_lines).text);
        if (!dataset_writer_finish(writer, error))
            return false;
    }
    for (size_t key = 0; key < options->key_count; key++)
        if (!dataset_writer_publish(&pipeline->writers[key], error))
            return false;
    return true;
}

bool preprocess(const PreprocessOptions *options, PreprocessReport *report, Error *error) {
    size_t key_count = options->key_count;
    *report = (PreprocessReport){memory_new(key_count, sizeof *report->datasets), key_count};
    Pipeline pipeline = {
        .options = options,
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .reader = {options->corpus, options->tokenizer, options->skip_bad},
        .writing = PTHREAD_MUTEX_INITIALIZER,
        .turn_changed = PTHREAD_COND_INITIALIZER,
        .writers = memory_new(key_count, sizeof *pipeline.writers),
        .report = report,
        .start_time = clock_seconds(),
        .progress_time = clock_seconds(),
        .error = error,
    };
    bool ok = check_keys(options, error) && open_datasets(&pipeline, error);
    if (ok) {
#pragma omp parallel num_threads(options->workers)
        work(&pipeline);
        ok = !pipeline.failed && publish_datasets(&pipeline, error);
    }
    report->damaged_files = pipeline.reader.damaged_files;
    corpus_reader_close(&pipeline.reader);
    for (size_t key = 0; key < key_count; key++)
        dataset_writer_close(&pipeline.writers[key]);
    free(pipeline.writers);
    return ok;
}

void preprocess_report_free(PreprocessReport *report) {
    for (size_t key = 0; key < report->dataset_count; key++)
        free(report->datasets[key].prefix);
    free(report->datasets);
    *report = (PreprocessReport){0};
}
