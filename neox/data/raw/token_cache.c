#include "data/raw/token_cache.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file_lock.h"
#include "base/host_name.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress_bar.h"
#include "data/dataset/dataset_record.h"
#include "data/raw/cache_key.h"
#include "data/raw/preference_data.h"

// A change to the entries, or to what `preprocess` makes of the same input, needs a new one.
#define ENTRY_KIND "tokens1"
#define REPORT_NAME "report.json"

// For json_pack, with nothing for AT, and for json_unpack, with `&`.
#define DATASET_FORMAT "{s:s, s:I, s:I, s:I, s:I}"
#define DATASET_FIELDS(AT, name, dataset)                                                          \
    "name", AT(name), "documents", AT((dataset).documents), "tokens", AT((dataset).tokens),        \
        "masked_tokens", AT((dataset).masked_tokens), "empty_documents",                           \
        AT((dataset).empty_documents)
#define REPORT_FORMAT "{s:o, s:I, s:I, s:I, s:I}"
#define REPORT_FIELDS(AT, datasets, losses)                                                        \
    "datasets", AT(datasets), "members_left_out", AT((losses).members_left_out), "bad_records",    \
        AT((losses).bad_records), "replaced_bytes", AT((losses).replaced_bytes), "damaged_files",  \
        AT((losses).damaged_files)

static bool write_report(const char *entry, const PreprocessReport *report, Error *error) {
    json_t *datasets = json_array();
    for (size_t i = 0; i < report->dataset_count; i++) {
        DatasetReport dataset = report->datasets[i];
        json_array_append_new(
            datasets,
            json_pack(DATASET_FORMAT, DATASET_FIELDS(, basename(dataset.prefix), dataset)));
    }
    json_t *json = json_pack(REPORT_FORMAT, REPORT_FIELDS(, datasets, report->losses));
    char *path = string_format("%s/" REPORT_NAME, entry);
    bool ok = json_write_file(path, json, error);
    free(path);
    return ok;
}

// The record's fingerprint tells whether the files are still those that were written.
static bool read_dataset(const char *entry, json_t *json, DatasetReport *dataset) {
    const char *name;
    if (json_unpack(json, DATASET_FORMAT, DATASET_FIELDS(&, name, *dataset)) != 0)
        return false;
    dataset->prefix = string_format("%s/%s", entry, name);
    json_t *record = dataset_record_read(dataset->prefix);
    json_decref(record);
    return record != NULL;
}

// False if the entry is missing or damaged.
static bool read_entry(const char *entry, PreprocessReport *report) {
    preprocess_report_free(report);
    char *path = string_format("%s/" REPORT_NAME, entry);
    json_t *json = json_load_file(path, 0, NULL), *datasets = NULL;
    bool ok = json_unpack(json, REPORT_FORMAT, REPORT_FIELDS(&, datasets, report->losses)) == 0;
    report->dataset_count = json_array_size(datasets);
    report->datasets = memory_new(report->dataset_count, sizeof *report->datasets);
    for (size_t i = 0; ok && i < report->dataset_count; i++)
        ok = read_dataset(entry, json_array_get(datasets, i), &report->datasets[i]);
    json_decref(json);
    free(path);
    return ok && report->dataset_count > 0;
}

static bool tokenize(const TokenRecipe *recipe, const char *folder, Error *error) {
    PreprocessOptions options = recipe->options;
    ProgressBar bar = progress_bar_start(options.input.corpus->stored_bytes);
    char *prefix = string_format("%s/data", folder);
    options.output_prefix = prefix;
    options.workers = omp_get_num_procs();
    options.cache_bytes = preprocess_default_cache_bytes(options.input.corpus);
    options.progress = &bar;
    PreprocessReport report;
    bool ok = (recipe->objective == TRAIN_IMPL_NORMAL
                   ? preprocess(&options, &report, error)
                   : preprocess_preferences(&options, recipe->objective, &report, error)) &&
              write_report(folder, &report, error);
    log_clear_status();
    preprocess_report_free(&report);
    free(prefix);
    return ok;
}

// Under the lock it has the name that a process which crashed here gave it, so that nothing piles
// up. A lock may not reach other machines, and some file systems have none.
static char *partial_name(const char *entry, bool is_locked) {
    return string_format("%s.partial-%s-%d", entry, host_name().text, is_locked ? 0 : getpid());
}

static bool check_unchanged(const TokenRecipe *recipe, CacheKey stamp, Error *error) {
    return strcmp(corpus_stamp(recipe->options.input.corpus).text, stamp.text) == 0 ||
           fail_input(error, "%s changed while it was being read; start again once it is complete",
                      recipe->name);
}

static bool make_entry(const TokenRecipe *recipe, CacheKey stamp, const char *entry, bool is_locked,
                       PreprocessReport *report, Error *error) {
    if (path_exists(entry))
        log_warning("%s is damaged, so it is made again", entry);
    log_info("tokenizing %s (%s) into %s", recipe->name,
             label_bytes((double)recipe->options.input.corpus->stored_bytes).text, entry);
    char *partial = partial_name(entry, is_locked);
    bool ok = folder_remove(entry, error) && folder_remove(partial, error) &&
              tokenize(recipe, partial, error) && check_unchanged(recipe, stamp, error) &&
              (path_publish(partial, entry, error) || path_exists(entry)) && // another was faster
              (read_entry(entry, report) || fail_run(error, "cannot read %s back", entry));
    Error ignored;
    folder_remove(partial, &ignored);
    free(partial);
    return ok;
}

static bool make_in_turn(const TokenRecipe *recipe, CacheKey stamp, const char *entry,
                         PreprocessReport *report, Error *error) {
    char *path = string_format("%s.lock", entry);
    FileLock lock;
    if (file_lock_take(&lock, path, false) == LOCK_BUSY) {
        log_info("waiting for another process to tokenize %s", recipe->name);
        file_lock_take(&lock, path, true);
    }
    bool ok = read_entry(entry, report) ||
              make_entry(recipe, stamp, entry, lock.path != NULL, report, error);
    file_lock_release(&lock);
    free(path);
    return ok;
}

// NULL if the user has none. The caller frees it.
static char *user_cache(void) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    return cache && *cache ? string_format("%s/neox", cache)
           : home && *home ? string_format("%s/.cache/neox", home)
                           : NULL;
}

static bool is_writable(const char *folder) {
    Error ignored;
    return folder && folder_create(folder, &ignored) && access(folder, W_OK | X_OK) == 0;
}

static char *entry_path(const char *folder, CacheKey key) {
    return string_format("%s/" ENTRY_KIND "-%s", folder, key.text);
}

static bool find_in(const char *folder, CacheKey key, PreprocessReport *report) {
    char *entry = folder ? entry_path(folder, key) : NULL;
    bool found = entry && read_entry(entry, report);
    free(entry);
    return found;
}

static bool make_in(const char *folder, const TokenRecipe *recipe, CacheKey stamp, CacheKey key,
                    PreprocessReport *report, Error *error) {
    if (!folder)
        return fail_input(error,
                          "%s cannot be written, so the tokens of %s have nowhere to go; name "
                          "another folder in data_cache_path",
                          recipe->folder, recipe->name);
    if (folder != recipe->folder)
        log_notice("%s cannot be written, so the tokens go to %s; data_cache_path can name another "
                   "folder",
                   recipe->folder, folder);
    char *entry = entry_path(folder, key);
    bool ok = make_in_turn(recipe, stamp, entry, report, error);
    free(entry);
    return ok;
}

bool token_cache_obtain(const TokenRecipe *recipe, PreprocessReport *report, Error *error) {
    *report = (PreprocessReport){0};
    const Corpus *corpus = recipe->options.input.corpus;
    char *second = user_cache();
    const char *writable = is_writable(recipe->folder) ? recipe->folder
                           : is_writable(second)       ? second
                                                       : NULL;
    CacheKey stamp = corpus_stamp(corpus), key;
    bool ok = cache_key_compute(corpus, recipe->settings, writable, &key, error) &&
              (find_in(recipe->folder, key, report) || find_in(second, key, report) ||
               make_in(writable, recipe, stamp, key, report, error));
    free(second);
    return ok;
}
