#include "data/corpus.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    NAMED_LEFT_OUT = 5
};

static const struct {
    const char *suffixes[8];
    const char *way_out;
} refused_formats[] = {
    {{".zst", ".zstd"}, "unpack it with `zstd -d`"},
    {{".xz", ".bz2", ".lz4", ".zip", ".7z", ".tar", ".tgz"}, "unpack it first"},
    {{".parquet", ".arrow", ".csv", ".tsv", ".xlsx"},
     "write its rows as .jsonl, one {\"text\": ...} a line"},
    {{".pdf", ".docx", ".epub"}, "save its text as .txt"},
    {{".bin", ".idx"}, "a tokenized dataset belongs in a config's data_path"},
};

// Looks through a final ".gz".
static bool has_suffix(const char *path, const char *suffix) {
    char *packed = string_format("%s.gz", suffix);
    bool has = string_ends_with(path, suffix) || string_ends_with(path, packed);
    free(packed);
    return has;
}

static bool check_supported(const char *path, Error *error) {
    for (size_t i = 0; i < COUNT_OF(refused_formats); i++)
        for (const char *const *suffix = refused_formats[i].suffixes; *suffix; suffix++)
            if (has_suffix(path, *suffix))
                return fail_input(error,
                                  "%s: %s files are not supported; %s (.jsonl and .txt are read, "
                                  "plain or gzip)",
                                  path, *suffix, refused_formats[i].way_out);
    return true;
}

static CorpusFormat format_of(const char *path) {
    if (has_suffix(path, ".jsonl") || has_suffix(path, ".ndjson") || has_suffix(path, ".json"))
        return CORPUS_JSON_LINES;
    return has_suffix(path, ".txt") ? CORPUS_TEXT : CORPUS_OTHER;
}

static bool add_file(Corpus *corpus, const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    if (!check_supported(path, error))
        return false;
    corpus->files = memory_resize(corpus->files, corpus->count + 1, sizeof *corpus->files);
    corpus->files[corpus->count++] = (CorpusFile){string_format("%s", path), format_of(path)};
    corpus->stored_bytes += status.st_size;
    return true;
}

// What lies beside a corpus without being part of it: a README, a .json of metadata, an earlier
// output. A file in a refused format is not among these, for it may well hold the text.
static bool is_bystander(const char *path) {
    Error refusal;
    return path_is_folder(path) || basename(path)[0] == '.' || string_ends_with(path, ".json") ||
           string_ends_with(path, ".bin") || string_ends_with(path, ".idx") ||
           (format_of(path) == CORPUS_OTHER && check_supported(path, &refusal));
}

static int is_entry(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool add_folder(Corpus *corpus, const char *folder, Error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_entry, alphasort); // by bytes, in the C locale
    if (count < 0)
        return fail_errno(error, ERROR_INPUT, "cannot read the folder %s", folder);
    Text names = {0};
    int left_out = 0;
    bool ok = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        char *path =
            string_format("%s%s%s", folder, string_ends_with(folder, "/") ? "" : "/", name);
        if (!is_bystander(path))
            ok = ok && add_file(corpus, path, error);
        else if (++left_out <= NAMED_LEFT_OUT)
            text_printf(&names, "%s%s", left_out > 1 ? ", " : "", name);
        free(path);
        free(entries[i]);
    }
    if (left_out > NAMED_LEFT_OUT)
        text_printf(&names, " and %d more", left_out - NAMED_LEFT_OUT);
    if (ok && left_out)
        log_warning(
            "%s: leaving out %s; to read other files or inner folders, name them in --input",
            folder, names.data);
    text_free(&names);
    free(entries);
    return ok && (left_out < count ||
                  fail_input(error, "the folder %s has no .jsonl or .txt file", folder));
}

static bool add_path(Corpus *corpus, const char *path, Error *error) {
    return path_is_folder(path) ? add_folder(corpus, path, error) : add_file(corpus, path, error);
}

bool corpus_add(Corpus *corpus, const char *list, Error *error) {
    if (path_exists(list)) // its name may have a comma
        return add_path(corpus, list, error);
    char *copy = string_format("%s", list), *rest;
    const char *path = strtok_r(copy, ",", &rest);
    bool ok = path || fail_input(error, "--input is empty; give a file or a folder");
    for (; ok && path; path = strtok_r(NULL, ",", &rest))
        ok = add_path(corpus, path, error);
    free(copy);
    return ok;
}

void corpus_free(Corpus *corpus) {
    for (size_t i = 0; i < corpus->count; i++)
        free(corpus->files[i].path);
    free(corpus->files);
    *corpus = (Corpus){0};
}
