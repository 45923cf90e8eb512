#include "data/raw/preference_data.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "data/corpus/chat_record.h"
#include "data/corpus/corpus_reader.h"
#include "data/dataset/dataset_record.h"
#include "data/dataset/dataset_writer.h"
#include "data/raw/preference_record.h"

typedef struct {
    const PreprocessOptions *options;
    TrainImpl objective;
    PreprocessReport *report;
    DatasetWriter writers[DATASET_REJECTED_LABELS + 1];
    PreferenceEncoder encoder;
    EncodedPreference encoded;
    Error place; // its message is the latest record's
} Converter;

static bool add_document(Converter *converter, int dataset, const void *tokens, size_t count,
                         Error *error) {
    converter->report->datasets[dataset].documents++;
    converter->report->datasets[dataset].tokens += (int64_t)count;
    return dataset_writer_append(&converter->writers[dataset], tokens, count, &count, 1, error);
}

// To a dataset and to that of its labels, which follows it. The ids are used up.
static bool add_side(Converter *converter, int dataset, Tokens *ids, size_t prompt, Error *error) {
    if (converter->objective == TRAIN_IMPL_RM && ids->count > 0) {
        int32_t last = ids->ids[ids->count - 1];
        prompt = ids->count;
        if (!tokens_append(ids, &last, 1, error))
            return false;
    }
    if (!add_document(converter, dataset, ids->ids, ids->count, error))
        return false;
    for (size_t i = 0; i < prompt && i < ids->count; i++)
        ids->ids[i] = LABEL_MASKED;
    return add_document(converter, dataset + 1, ids->ids, ids->count, error);
}

// The cache does not know where a corpus lies, so the place leaves out its folder.
static bool add_place(Converter *converter, Error *error) {
    const char *place = basename(converter->place.message);
    return add_document(converter, DATASET_PLACES, place, strlen(place), error);
}

static bool add_examples(Converter *converter, Error *error) {
    EncodedPreference *encoded = &converter->encoded;
    if (converter->objective != TRAIN_IMPL_KTO) {
        size_t prompt = (size_t)min_i64((int64_t)encoded->prompts[0], (int64_t)encoded->prompts[1]);
        return add_side(converter, DATASET_TEXT, &encoded->sides[0], prompt, error) &&
               add_side(converter, DATASET_REJECTED, &encoded->sides[1], prompt, error) &&
               add_place(converter, error);
    }
    const Tokens *sides = encoded->sides;
    bool are_equal = encoded->count == 2 && sides[0].count > 0 &&
                     sides[0].count == sides[1].count &&
                     memcmp(sides[0].ids, sides[1].ids, sides->count * sizeof(int32_t)) == 0;
    for (int i = 0; i < encoded->count; i++) {
        int32_t reward = are_equal ? 0 : i == 0 && encoded->is_desirable ? 1 : -1;
        if (!add_side(converter, DATASET_TEXT, &encoded->sides[i], encoded->prompts[i], error) ||
            !add_document(converter, DATASET_REWARDS, &reward, 1, error) ||
            !add_place(converter, error))
            return false;
    }
    return true;
}

static bool encode_record(Converter *converter, BlockRecord bytes, Error *error) {
    json_t *record = chat_record_parse((Slice){bytes.bytes, bytes.length}, error);
    bool ok = record && preference_encode(&converter->encoder, record, &converter->encoded, error);
    json_decref(record);
    return ok;
}

static bool add_block(Converter *converter, const CorpusBlock *block, Error *error) {
    if (block->format == CORPUS_TEXT)
        return fail_input(error, "%s is plain text; give preferences as JSON lines or as a table",
                          block->name.data);
    for (BlockRecord record = {0}; block_next_record(block, &record);) {
        converter->place.message[0] = '\0';
        block_place_record_error(block, record, NULL, &converter->place);
        if (encode_record(converter, record, error)) {
            if (!add_examples(converter, error))
                return false;
        } else if (converter->options->input.skip_bad && error->kind == ERROR_INPUT) {
            converter->report->losses.bad_records++;
        } else {
            block_place_record_error(block, record, NULL, error);
            return false;
        }
    }
    return true;
}

static bool add_corpus(Converter *converter, Error *error) {
    const PreprocessOptions *options = converter->options;
    CorpusOptions input = options->input;
    input.columns = preference_fields;
    input.column_count = preference_field_count;
    CorpusReader reader = {NULL, {&input}};
    CorpusBlock block = {0};
    bool ok;
    while ((ok = corpus_reader_next(&reader, &block, error)) && block.format != CORPUS_UNKNOWN &&
           (ok = add_block(converter, &block, error)))
        progress_bar_show(options->progress, block.stored_bytes,
                          converter->report->datasets->tokens);
    corpus_walk_add_losses(&reader.walk, &converter->report->losses);
    block_free(&block);
    corpus_reader_close(&reader);
    return ok && (converter->report->datasets->documents > 0 ||
                  fail_input(error, "it has no usable records"));
}

bool preprocess_preferences(const PreprocessOptions *options, TrainImpl objective,
                            PreprocessReport *report, Error *error) {
    bool is_unpaired = objective == TRAIN_IMPL_KTO;
    const char *const names[] = {"text", "label", "place", is_unpaired ? "reward" : "rejected",
                                 "rejected_label"};
    size_t count = COUNT_OF(names) - is_unpaired;
    *report = (PreprocessReport){memory_new(count, sizeof(DatasetReport)), count};
    Encoder *encoder = encoder_with_cache(options->tokenizer, options->cache_bytes, error);
    Converter converter = {.options = options,
                           .objective = objective,
                           .report = report,
                           .encoder = {options->tokenizer, encoder, objective}};
    json_t *record = dataset_record_new(options->tokenizer, false);
    bool ok = encoder != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        char *prefix = string_format("%s_%s_document", options->output_prefix, names[i]);
        report->datasets[i].prefix = prefix;
        ok = dataset_writer_open(&converter.writers[i], prefix,
                                 i == DATASET_PLACES ? TOKEN_U8 : TOKEN_I32, record, error);
    }
    ok = ok && add_corpus(&converter, error) &&
         dataset_writers_publish(converter.writers, count, error);
    for (size_t i = 0; i < count; i++)
        dataset_writer_close(&converter.writers[i]);
    json_decref(record);
    free(converter.encoded.sides[0].ids);
    free(converter.encoded.sides[1].ids);
    preference_encoder_free(&converter.encoder);
    encoder_free(encoder);
    return ok;
}
