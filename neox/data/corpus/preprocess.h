// Turns a corpus into datasets, on several threads. The bytes written do not depend on the number
// of threads, nor the memory used on the size of the corpus.
#ifndef NEOX_DATA_CORPUS_PREPROCESS_H
#define NEOX_DATA_CORPUS_PREPROCESS_H

#include <stdint.h>

#include "base/progress_bar.h"
#include "data/corpus/corpus_walk.h"
#include "tokenizer/tokenizer.h"

// With labels, the two keys and the two datasets.
enum {
    KEY_PROMPT,
    KEY_RESPONSE,
};

enum {
    DATASET_TEXT,
    DATASET_LABELS,
};

// Whether the records are conversations. Those give text and labels through the tokenizer's chat
// template, whatever the keys, makes_labels, append_eod and use_ftfy say.
typedef enum {
    CHAT_NEVER,
    CHAT_ALWAYS,
    CHAT_BY_FIELDS, // if the first record is one; never for a pipe, which can be read only once
} ChatMode;

typedef struct {
    CorpusOptions input;
    const Tokenizer *tokenizer;
    const char *output_prefix;
    bool makes_labels; // otherwise each key gets a dataset
    ChatMode chat;
    bool append_eod;
    bool use_ftfy;
    int workers;
    size_t cache_bytes;    // for each worker
    ProgressBar *progress; // shown after each block
} PreprocessOptions;

typedef struct {
    char *prefix;
    int64_t documents;
    int64_t tokens;
    int64_t masked_tokens;
    int64_t empty_documents; // dropped; of conversations, those with no trained token
} DatasetReport;

typedef struct {
    DatasetReport *datasets; // one for each key, or the text and the labels
    size_t dataset_count;
    bool has_conversations;
    int64_t stored_bytes;
    EncoderStatistics statistics;
    CorpusLosses losses;
} PreprocessReport;

// After a failure no dataset is half-written. The caller frees the report in either case.
bool preprocess(const PreprocessOptions *options, PreprocessReport *report, Error *error);
void preprocess_report_free(PreprocessReport *report);

size_t preprocess_default_cache_bytes(const Corpus *corpus);

#endif
