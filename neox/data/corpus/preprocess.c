// Every worker does the same. It takes a free job, reads the next block, encodes it and hands the
// job in; and if the oldest job is then done, it writes all that are ready. One worker reads and
// one writes at a time, while the rest encode, and none waits until the jobs run out.
//
// So the jobs bound the memory, the text stays in the cache of the core that read it, and both the
// output and the first failure follow the order of the input.
#include "data/corpus/preprocess.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "data/corpus/block_encoder.h"
#include "data/corpus/corpus_reader.h"
#include "data/dataset/dataset_record.h"
#include "data/dataset/dataset_writer.h"

enum {
    JOBS_PER_WORKER = 4,
    SHOWN_PROBLEMS = 5,
};

typedef struct {
    size_t number; // in the order of the input
    EncodedBlock encoded;
    Text file;
    int64_t stored_bytes;
    bool failed;
    Error error;
} Job;

typedef struct {
    const PreprocessOptions *options;
    ChatTemplate *template; // if the records are conversations
    atomic_bool stop_reading;

    pthread_mutex_t reading; // guards these two
    CorpusReader reader;
    size_t read_count;

    pthread_mutex_t queues; // guards these, and the report's statistics
    pthread_cond_t job_freed;
    Job **free_jobs; // a stack, so that the memory used last is used next
    size_t free_count;
    Job **done_jobs; // a ring, by number; NULL where a job is not done
    size_t job_count, written_count;
    bool is_writing;

    // These belong to the worker that is writing.
    DatasetWriter *writers;
    PreprocessReport *report;
    int problem_count;
    ChatNotes notes;
    bool failed;
    Error *error;
} Pipeline;

static bool write_job(Pipeline *pipeline, const Job *job, Error *error) {
    const EncodedBlock *encoded = &job->encoded;
    PreprocessReport *report = pipeline->report;
    if (job->failed) {
        *error = job->error;
        return false;
    }
    for (size_t i = 0; i < encoded->part_count; i++) {
        const EncodedPart *part = &encoded->parts[i];
        if (!dataset_writer_append(&pipeline->writers[i], part->tokens.ids, part->tokens.count,
                                   part->ends, part->end_count, error))
            return error->kind == ERROR_INPUT && fail_within(error, "%s", job->file.data);
        report->datasets[i].masked_tokens += part->masked_tokens;
        report->datasets[i].empty_documents += part->empty_documents;
    }
    report->losses.bad_records += encoded->bad_records;
    report->losses.replaced_bytes += encoded->replaced_bytes;
    chat_notes_merge(&pipeline->notes, &encoded->notes);
    if (encoded->first_problem && pipeline->problem_count < SHOWN_PROBLEMS) {
        pipeline->problem_count++;
        log_warning("%s", encoded->first_problem);
    }
    progress_bar_show(pipeline->options->progress, job->stored_bytes,
                      pipeline->writers[0].token_count);
    return true;
}

static Job *take_job(Pipeline *pipeline) {
    pthread_mutex_lock(&pipeline->queues);
    while (pipeline->free_count == 0)
        pthread_cond_wait(&pipeline->job_freed, &pipeline->queues);
    Job *job = pipeline->free_jobs[--pipeline->free_count];
    pthread_mutex_unlock(&pipeline->queues);
    return job;
}

// With the queues locked.
static void free_job(Pipeline *pipeline, Job *job) {
    pipeline->free_jobs[pipeline->free_count++] = job;
    pthread_cond_signal(&pipeline->job_freed);
}

static Job **oldest_job(const Pipeline *pipeline) {
    return &pipeline->done_jobs[pipeline->written_count % pipeline->job_count];
}

static void hand_in(Pipeline *pipeline, Job *job) {
    pthread_mutex_lock(&pipeline->queues);
    pipeline->done_jobs[job->number % pipeline->job_count] = job;
    while (!pipeline->is_writing && (job = *oldest_job(pipeline))) {
        pipeline->is_writing = true;
        pthread_mutex_unlock(&pipeline->queues);
        if (!pipeline->failed && !write_job(pipeline, job, pipeline->error))
            pipeline->stop_reading = pipeline->failed = true;
        pthread_mutex_lock(&pipeline->queues);
        pipeline->is_writing = false;
        *oldest_job(pipeline) = NULL;
        pipeline->written_count++;
        free_job(pipeline, job);
    }
    pthread_mutex_unlock(&pipeline->queues);
}

// False if there is no more to do. A failure to read is a job too, so that it waits for its turn.
static bool read_job(Pipeline *pipeline, CorpusBlock *block, Job *job) {
    bool has_work = false;
    pthread_mutex_lock(&pipeline->reading);
    if (!pipeline->stop_reading) {
        job->failed = !corpus_reader_next(&pipeline->reader, block, &job->error);
        has_work = job->failed || block->format != CORPUS_UNKNOWN;
        job->number = pipeline->read_count++;
        if (job->failed || !has_work)
            pipeline->stop_reading = true;
    }
    pthread_mutex_unlock(&pipeline->reading);
    return has_work;
}

// The encoder is opened late, since a small corpus leaves most workers with nothing to do.
static void encode_job(const Pipeline *pipeline, BlockEncoder *encoder, const CorpusBlock *block,
                       Job *job) {
    job->failed = (!encoder->options && !block_encoder_open(encoder, pipeline->options,
                                                            pipeline->template, &job->error)) ||
                  !block_encoder_encode(encoder, block, &job->encoded, &job->error);
    job->stored_bytes = block->stored_bytes;
    job->file.length = 0;
    text_append(&job->file, block->name.data, block->name.length);
}

static void work(Pipeline *pipeline) {
    BlockEncoder encoder = {0};
    CorpusBlock block = {0};
    Job *job;
    while (read_job(pipeline, &block, job = take_job(pipeline))) {
        if (!job->failed)
            encode_job(pipeline, &encoder, &block, job);
        if (job->failed)
            pipeline->stop_reading = true;
        hand_in(pipeline, job);
    }
    pthread_mutex_lock(&pipeline->queues);
    free_job(pipeline, job);
    if (encoder.encoder) {
        EncoderStatistics statistics = encoder_statistics(encoder.encoder);
        pipeline->report->statistics.words += statistics.words;
        pipeline->report->statistics.cache_hits += statistics.cache_hits;
    }
    pthread_mutex_unlock(&pipeline->queues);
    block_free(&block);
    block_encoder_close(&encoder);
}

static bool run_workers(Pipeline *pipeline) {
    size_t count = pipeline->job_count = (size_t)pipeline->options->workers * JOBS_PER_WORKER;
    Job *jobs = memory_new(count, sizeof *jobs);
    pipeline->free_jobs = memory_new(count, sizeof(Job *));
    pipeline->done_jobs = memory_new(count, sizeof(Job *));
    for (size_t i = 0; i < count; i++)
        pipeline->free_jobs[pipeline->free_count++] = &jobs[i];
#pragma omp parallel num_threads(pipeline->options->workers)
    work(pipeline);
    for (size_t i = 0; i < count; i++) {
        encoded_block_free(&jobs[i].encoded);
        text_free(&jobs[i].file);
    }
    free(jobs);
    free(pipeline->free_jobs);
    free(pipeline->done_jobs);

    const CorpusWalk *walk = &pipeline->reader.walk;
    pipeline->report->stored_bytes = corpus_walk_stored_bytes(walk);
    corpus_walk_add_losses(walk, &pipeline->report->losses);
    return !pipeline->failed;
}

static bool open_datasets(Pipeline *pipeline, const json_t *record, Error *error) {
    const PreprocessOptions *options = pipeline->options;
    for (size_t i = 0; i < pipeline->report->dataset_count; i++) {
        const char *name = !options->makes_labels ? options->input.keys[i]
                           : i == DATASET_LABELS  ? "label"
                                                  : "text";
        char *prefix = string_format("%s_%s_document", options->output_prefix, name);
        pipeline->report->datasets[i].prefix = prefix;
        DatasetWriter *writer = &pipeline->writers[i];
        if (!dataset_writer_open(writer, prefix, dataset_token_type(options, i), record, error))
            return false;
        if (path_exists(writer->index.path))
            log_notice("the earlier %s will be replaced once this is done", prefix);
    }
    return true;
}

static bool publish_datasets(Pipeline *pipeline, Error *error) {
    PreprocessReport *report = pipeline->report;
    for (size_t i = 0; i < report->dataset_count; i++) {
        DatasetReport *dataset = &report->datasets[i];
        dataset->documents = pipeline->writers[i].document_count;
        dataset->tokens = pipeline->writers[i].token_count;
        if (dataset->documents == 0 && pipeline->template)
            return fail_input(error,
                              "the input has no conversation to train on (%s with no assistant's "
                              "turn that the template writes, %s bad records)",
                              label_count(dataset->empty_documents).text,
                              label_count(report->losses.bad_records).text);
        if (dataset->documents == 0)
            return fail_input(
                error,
                "the input has no text for the key \"%s\" (%s empty documents, %s bad "
                "records); check its files and the keys",
                pipeline->options->input.keys[pipeline->options->makes_labels ? KEY_RESPONSE : i],
                label_count(dataset->empty_documents).text,
                label_count(report->losses.bad_records).text);
    }
    return dataset_writers_publish(pipeline->writers, report->dataset_count, error);
}

static bool run_pipeline(const PreprocessOptions *options, ChatTemplate *template,
                         PreprocessReport *report, Error *error) {
    size_t count = options->input.key_count;
    *report =
        (PreprocessReport){memory_new(count, sizeof *report->datasets), count, template != NULL};
    // ftfy decides some things by a whole document, and a label depends on both of its fields.
    bool may_cut = !options->use_ftfy && !options->makes_labels;
    Pipeline pipeline = {
        .options = options,
        .template = template,
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .reader = {may_cut ? options->tokenizer : NULL, {&options->input}},
        .queues = PTHREAD_MUTEX_INITIALIZER,
        .job_freed = PTHREAD_COND_INITIALIZER,
        .writers = memory_new(count, sizeof *pipeline.writers),
        .report = report,
        .error = error,
    };
    json_t *record = dataset_record_new(options->tokenizer, options->append_eod);
    bool ok = corpus_check_keys(&options->input, error) &&
              open_datasets(&pipeline, record, error) && run_workers(&pipeline);
    chat_notes_merge(&pipeline.notes,
                     &(ChatNotes){.unread = pipeline.reader.walk.table.unread_columns});
    if (ok)
        chat_notes_print(&pipeline.notes);
    ok = ok && publish_datasets(&pipeline, error);
    chat_notes_free(&pipeline.notes);
    corpus_reader_close(&pipeline.reader);
    for (size_t i = 0; i < count; i++)
        dataset_writer_close(&pipeline.writers[i]);
    free(pipeline.writers);
    json_decref(record);
    return ok;
}

// The keys are not read. They count the datasets, and rule out plain text.
static void read_whole_records(CorpusOptions *input) {
    static const char *const two_keys[] = {"text", "label"};
    input->keys = two_keys;
    input->key_count = COUNT_OF(two_keys);
    input->columns = conversation_fields;
    input->column_count = conversation_field_count;
}

// False if the corpus cannot be read.
static bool corpus_has_conversations(const CorpusOptions *input) {
    CorpusOptions options = *input;
    read_whole_records(&options);
    CorpusReader reader = {.walk = {&options}};
    CorpusBlock block = {0};
    BlockRecord record = {0};
    Error ignored;
    bool has_record = false;
    while (!has_record && !input->corpus->has_pipe &&
           corpus_reader_next(&reader, &block, &ignored) && block.format != CORPUS_UNKNOWN) {
        record = (BlockRecord){0};
        has_record = block_next_record(&block, &record);
    }
    bool is_chat = has_record && is_chat_record((Slice){record.bytes, record.length});
    block_free(&block);
    corpus_reader_close(&reader);
    return is_chat;
}

bool preprocess(const PreprocessOptions *options, PreprocessReport *report, Error *error) {
    if (options->chat == CHAT_NEVER ||
        (options->chat == CHAT_BY_FIELDS && !corpus_has_conversations(&options->input)))
        return run_pipeline(options, NULL, report, error);
    PreprocessOptions chat = *options;
    read_whole_records(&chat.input);
    chat.makes_labels = true;
    chat.append_eod = chat.use_ftfy = false;
    *report = (PreprocessReport){0};
    ChatTemplate *template = chat_template_open(options->tokenizer, error);
    bool ok = template && run_pipeline(&chat, template, report, error);
    chat_template_close(template);
    return ok;
}

void preprocess_report_free(PreprocessReport *report) {
    for (size_t i = 0; i < report->dataset_count; i++)
        free(report->datasets[i].prefix);
    free(report->datasets);
    *report = (PreprocessReport){0};
}

// For a small corpus most of the usual cache would stay empty, and cost only its page faults.
size_t preprocess_default_cache_bytes(const Corpus *corpus) {
    int64_t enough = corpus->has_pipe ? INT64_MAX : max_i64(corpus->stored_bytes / 4, 1 << 20);
    return (size_t)min_i64(enough, ENCODER_CACHE_BYTES);
}
