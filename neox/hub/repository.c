#include "hub/repository.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/file_lock.h"
#include "base/host_name.h"
#include "base/log.h"
#include "hub/api.h"
#include "hub/blob.h"
#include "hub/environment.h"

enum {
    REFERENCE_LIMIT = 256
};

// The caller frees these two.
static char *reference_path(const Repository *repository) {
    return string_format("%s/refs/%s", repository->root, repository->name.revision);
}

static char *listing_path(const Repository *repository) {
    return string_format("%s/trees/%s.json", repository->root, repository->commit);
}

static bool names_commit(const Repository *repository) {
    return is_hex_digest(repository->name.revision, SHA1_DIGITS);
}

static void read_commit(Repository *repository) {
    char *path = reference_path(repository);
    Text saved = {0};
    Error ignored;
    if (require_regular_file(path, &ignored) &&
        file_read(path, REFERENCE_LIMIT, &saved, &ignored) && saved.length > 0)
        saved.data[strcspn(saved.data, "\r\n")] = '\0';
    const char *commit = names_commit(repository) ? repository->name.revision : saved.data;
    if (commit && is_hex_digest(commit, SHA1_DIGITS))
        memcpy(repository->commit, commit, sizeof repository->commit);
    text_free(&saved);
    free(path);
}

static void read_cache(Repository *repository) {
    read_commit(repository);
    free(repository->snapshot);
    json_decref(repository->files);
    repository->snapshot =
        string_format("%s/snapshots/%s", repository->root,
                      *repository->commit ? repository->commit : repository->name.revision);
    char *path = listing_path(repository);
    repository->files = hub_listing_read(path);
    repository->is_listed = repository->files != NULL;
    if (!repository->is_listed)
        repository->files = hub_listing_of_folder(repository->snapshot);
    free(path);
}

bool repository_open(Repository *repository, const char *text, HubKind kind, Error *error) {
    *repository = (Repository){0};
    if (!hub_name_parse(text, kind, &repository->name, error))
        return false;
    const char *id = repository->name.id, *slash = strchrnul(id, '/');
    char *folder = string_format("%ss--%.*s%s%s", hub_kind_word(kind), (int)(slash - id), id,
                                 *slash ? "--" : "", *slash ? slash + 1 : "");
    repository->cache = hub_cache_folder();
    repository->root = string_format("%s/%s", repository->cache, folder);
    repository->locks = string_format("%s/.locks/%s", repository->cache, folder);
    free(folder);
    read_cache(repository);
    return true;
}

void repository_close(Repository *repository) {
    http_close(repository->http);
    json_decref(repository->files);
    free(repository->cache);
    free(repository->root);
    free(repository->locks);
    free(repository->snapshot);
    *repository = (Repository){0};
}

bool repository_blame(const Repository *repository, Error *error) {
    const HubName *name = &repository->name;
    bool is_main = strcmp(name->revision, "main") == 0;
    return fail_within(error, HUB_PREFIX "%s%s%s is not in %s", name->id, is_main ? "" : "@",
                       is_main ? "" : name->revision, repository->cache);
}

bool repository_lists(const Repository *repository, const char *path) {
    return json_object_get(repository->files, path) != NULL;
}

bool repository_holds(const Repository *repository, const char *path) {
    return folder_has(repository->snapshot, path);
}

static char *absence_path(const Repository *repository, const char *path) {
    return string_format("%s/.no_exist/%s/%s", repository->root, repository->commit, path);
}

bool repository_is_settled(const Repository *repository, const char *path) {
    char *mark = absence_path(repository, path);
    bool is_absent =
        repository->is_listed ? !repository_lists(repository, path) : path_exists(mark);
    free(mark);
    return is_absent || repository_holds(repository, path);
}

static bool create_parent(const char *path, Error *error) {
    char *parent = path_parent(path);
    bool ok = folder_create(parent, error);
    free(parent);
    return ok;
}

static bool connect_once(Repository *repository, Error *error) {
    return repository->http || (repository->http = http_open(error));
}

// On a file system with no locks, it succeeds and holds none. `awaited` is for a message, or NULL.
static bool take_lock(const Repository *repository, const char *name, const char *awaited,
                      FileLock *lock, Error *error) {
    char *path = string_format("%s/%s.lock", repository->locks, name);
    *lock = (FileLock){0};
    bool ok = folder_create(repository->locks, error);
    LockResult result = ok ? file_lock_take(lock, path, !awaited) : LOCK_UNWRITABLE;
    if (result == LOCK_BUSY) {
        log_info("waiting for another process to fetch %s", awaited);
        result = file_lock_take(lock, path, true);
    }
    if (ok && result == LOCK_UNWRITABLE)
        ok = fail_errno(error, ERROR_RUN, "cannot write %s", path);
    free(path);
    return ok || fail_run(error, "%s; set HF_HOME to a folder of your own", error->message);
}

// The reference comes last, as it is what others go by.
static bool save_listing(Repository *repository, json_t *listing, Error *error) {
    char *path = listing_path(repository), *reference = reference_path(repository);
    char *snapshot = string_format("%s/snapshots/%s", repository->root, repository->commit);
    bool ok = folder_create(snapshot, error) && create_parent(path, error) &&
              hub_listing_write(listing, path, error) &&
              (names_commit(repository) ||
               (create_parent(reference, error) &&
                file_replace(reference, repository->commit, SHA1_DIGITS, error)));
    free(path);
    free(reference);
    free(snapshot);
    return ok;
}

static bool fetch_listing(Repository *repository, bool is_optional, Error *error) {
    HubQuery query = {repository->http, &repository->name, is_optional};
    json_t *listing = json_object();
    bool ok = (*repository->commit || api_find_commit(&query, repository->commit, error)) &&
              api_list_files(&query, repository->commit, listing, error) &&
              save_listing(repository, listing, error);
    json_decref(listing);
    read_cache(repository);
    return ok;
}

// Under a lock, so that ranks which start together ask once, and agree on the commit.
bool repository_list(Repository *repository, bool is_optional, Error *error) {
    if (repository->is_listed)
        return true;
    FileLock lock;
    if (!connect_once(repository, error) || !take_lock(repository, "listing", NULL, &lock, error))
        return false;
    read_cache(repository);
    bool ok = repository->is_listed || fetch_listing(repository, is_optional, error);
    file_lock_release(&lock);
    return ok;
}

// Where there are no symbolic links the blob itself moves there, as with huggingface_hub.
static bool link_blob(const Repository *repository, HubFile file, const char *blob, Error *error) {
    char *path = string_format("%s/%s", repository->snapshot, file.path);
    Text target = {0};
    for (const char *slash = file.path; (slash = strchr(slash, '/')); slash++)
        text_printf(&target, "../");
    text_printf(&target, "../../blobs/%s", file.digest);
    bool ok = create_parent(path, error);
    if (ok && !path_exists(path)) {
        unlink(path); // a link to a blob that was deleted
        ok = symlink(target.data, path) == 0 || errno == EEXIST || path_publish(blob, path, error);
    }
    text_free(&target);
    free(path);
    return ok;
}

// Without a lock, no process can share its partial file.
static char *partial_path(const char *blob, bool is_locked) {
    return is_locked ? string_format("%s.incomplete", blob)
                     : string_format("%s.%s-%d.incomplete", blob, host_name().text, (int)getpid());
}

static bool download(Repository *repository, Blob blob, bool is_locked, Error *error) {
    HubQuery query = {repository->http, &repository->name};
    char *url = api_file_url(&query, repository->commit, blob.file.path);
    char *partial = partial_path(blob.path, is_locked);
    blob.url = url;
    blob.partial_path = partial;
    HttpReply reply = {0};
    bool ok = create_parent(blob.path, error) && blob_download(query.http, &blob, &reply, error);
    if (!ok && !api_explain_refusal(&query, &reply, error))
        error_prefix(error, "%s", blob.file.path);
    free(partial);
    free(url);
    return ok;
}

static char *blob_path(const Repository *repository, HubFile file) {
    return string_format("%s/blobs/%s", repository->root, file.digest);
}

static bool fetch_file(Repository *repository, HubFile file, DownloadProgress *progress,
                       Error *error) {
    FileLock lock;
    if (!take_lock(repository, file.digest, file.path, &lock, error))
        return false;
    char *path = blob_path(repository, file);
    Blob blob = {.file = file, .path = path, .progress = progress};
    bool ok = repository_holds(repository, file.path) ||
              ((path_exists(path) || download(repository, blob, lock.path != NULL, error)) &&
               link_blob(repository, file, path, error));
    progress->finished += file.size;
    free(path);
    file_lock_release(&lock);
    return ok;
}

// Those of `paths` that there are to fetch. The caller owns the new reference.
static json_t *select_missing(const Repository *repository, const json_t *paths) {
    json_t *missing = json_array(), *path;
    size_t index;
    json_array_foreach(paths, index, path) {
        const char *text = json_string_value(path);
        if (hub_listing_file(repository->files, text).digest && !repository_holds(repository, text))
            json_array_append(missing, path);
    }
    return missing;
}

static HubFile file_at(const Repository *repository, const json_t *paths, size_t index) {
    return hub_listing_file(repository->files, json_string_value(json_array_get(paths, index)));
}

// If `deducts_stored`, less what an earlier run or another commit has left in blobs/.
static int64_t sum_sizes(const Repository *repository, const json_t *missing, bool deducts_stored) {
    int64_t total = 0;
    for (size_t i = 0; i < json_array_size(missing); i++) {
        HubFile file = file_at(repository, missing, i);
        char *blob = blob_path(repository, file), *partial = partial_path(blob, true);
        struct stat status;
        if (deducts_stored && (stat(blob, &status) == 0 || stat(partial, &status) == 0))
            file.size = max_i64(file.size - status.st_size, 0);
        total += min_i64(file.size, INT64_MAX - total);
        free(partial);
        free(blob);
    }
    return total;
}

int64_t repository_missing_bytes(const Repository *repository, const json_t *paths) {
    json_t *missing = select_missing(repository, paths);
    int64_t total = sum_sizes(repository, missing, true);
    json_decref(missing);
    return total;
}

// Some network file systems report no blocks at all.
static bool check_space(const Repository *repository, const json_t *missing, Error *error) {
    struct statvfs disk;
    if (statvfs(repository->root, &disk) != 0 || disk.f_blocks == 0)
        return true;
    double available = (double)disk.f_bavail * (double)disk.f_frsize;
    double needed = (double)sum_sizes(repository, missing, true);
    return needed <= available ||
           fail_run(error,
                    "it needs %s more, and that disk has %s free; make room, or set HF_HOME to a "
                    "folder on another disk",
                    label_bytes(needed).text, label_bytes(available).text);
}

// These save transformers a request each, and nothing depends on them.
static void mark_absent_files(const Repository *repository, const json_t *paths) {
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = file_at(repository, paths, i).path;
        char *mark = absence_path(repository, path);
        Error ignored;
        if (!repository_lists(repository, path) && !strchr(path, '/') && !path_exists(mark) &&
            create_parent(mark, &ignored))
            file_replace(mark, "", 0, &ignored);
        free(mark);
    }
}

static bool fetch_missing(Repository *repository, const json_t *missing, Error *error) {
    if (!connect_once(repository, error) || !check_space(repository, missing, error))
        return false;
    size_t count = json_array_size(missing);
    DownloadProgress progress = {sum_sizes(repository, missing, false)};
    char *what = count == 1 ? string_format("%s", file_at(repository, missing, 0).path)
                            : string_format("%zu files", count);
    log_info("fetching %s (%s) of " HUB_PREFIX "%s@%s", what,
             label_bytes((double)progress.total).text, repository->name.id, repository->commit);
    free(what);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = fetch_file(repository, file_at(repository, missing, i), &progress, error);
    log_clear_status();
    return ok;
}

bool repository_fetch(Repository *repository, const json_t *paths, Error *error) {
    json_t *missing = select_missing(repository, paths);
    bool is_needed = json_array_size(missing) > 0;
    bool ok = !is_needed || fetch_missing(repository, missing, error);
    if (ok && is_needed)
        mark_absent_files(repository, paths);
    json_decref(missing);
    return ok;
}
