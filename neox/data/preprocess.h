// Turns a corpus into datasets, one for each key, on several threads. The bytes written do not
// depend on the number of threads, nor the memory used on the size of the corpus.
#ifndef NEOX_DATA_PREPROCESS_H
#define NEOX_DATA_PREPROCESS_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "data/corpus.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    const Corpus *corpus;
    const Tokenizer *tokenizer;
    const char *output_prefix;
    const char *const *keys;
    size_t key_count;
    bool append_eod;
    bool skip_bad;
    int workers;
    const atomic_int *interrupted; // once this is not 0, the work fails
} PreprocessOptions;

typedef struct {
    char *prefix;
    int64_t documents;
    int64_t tokens;
    int64_t empty_documents; // dropped
} DatasetReport;

typedef struct {
    DatasetReport *datasets; // by key
    size_t dataset_count;
    // What skip_bad let pass.
    int64_t bad_lines;
    int64_t replaced_bytes;
    int64_t damaged_files;
} PreprocessReport;

// Progress goes to the log. After a failure no dataset is half-written. The caller frees the report
// in either case.
bool preprocess(const PreprocessOptions *options, PreprocessReport *report, Error *error);
void preprocess_report_free(PreprocessReport *report);

#endif
