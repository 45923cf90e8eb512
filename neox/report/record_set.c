#include "report/record_set.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "report/journal.h"

enum {
    PLAIN = 0,
    NOWHERE = -1,
};

// Where a set's files are: under the plain names, or on a shelf from 1 up.
typedef struct {
    const RecordKind *kind;
    const char *folder;
    long shelf;
} Place;

static Place on_shelf(Place place, long shelf) {
    place.shelf = shelf;
    return place;
}

static char *path_in(Place place, const char *tail) {
    const RecordKind *kind = place.kind;
    if (place.shelf == PLAIN)
        return string_format("%s/%s%s", place.folder, kind->plain, tail);
    return string_format("%s/%s%ld%s%s", place.folder, kind->shelf, place.shelf, kind->joint, tail);
}

// Some of a set's files.
typedef struct {
    char **tails;
    size_t count;
    int64_t bytes;
} Files;

static void add_files(Files *files, Place place, const char *pattern) {
    char *wanted = path_in(place, pattern), *home = path_parent(wanted);
    size_t prefix_length = strlen(basename(wanted)) - strlen(pattern);
    DIR *stream = opendir(home);
    for (const struct dirent *entry; stream && (entry = readdir(stream));) {
        struct stat status;
        if (fnmatch(basename(wanted), entry->d_name, 0) != 0 ||
            fstatat(dirfd(stream), entry->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        files->tails = memory_resize(files->tails, files->count + 1, sizeof *files->tails);
        files->tails[files->count++] = string_format("%s", entry->d_name + prefix_length);
        files->bytes += status.st_size;
    }
    if (stream)
        closedir(stream);
    free(home);
    free(wanted);
}

static Files all_files(Place place) {
    Files files = {0};
    for (const char *const *pattern = place.kind->tails; *pattern; pattern++)
        add_files(&files, place, *pattern);
    return files;
}

static void files_free(Files *files) {
    for (size_t i = 0; i < files->count; i++)
        free(files->tails[i]);
    free(files->tails);
}

typedef struct {
    bool has_records;
    bool is_in_use; // by a run that is going now
    Lineage lineage;
} Survey;

static Survey survey(Place place, Resumption from) {
    const RecordKind *kind = place.kind;
    Files journals = {0}, lists = {0};
    add_files(&journals, place, kind->tails[0]);
    add_files(&lists, place, kind->tails[kind->lineage_tail]);
    Survey found = {.has_records = journals.bytes > 0, .lineage.from = from};
    for (size_t i = 0; i < journals.count; i++) {
        char *path = path_in(place, journals.tails[i]);
        found.is_in_use |= journal_is_open_elsewhere(path);
        free(path);
    }
    for (size_t i = 0; i < lists.count; i++) {
        char *path = path_in(place, lists.tails[i]);
        kind->read_lineage(path, &found.lineage);
        free(path);
    }
    files_free(&journals);
    files_free(&lists);
    return found;
}

void record_set_consider(Lineage *lineage, int64_t step, uint64_t checkpoint) {
    lineage->leads_here |= step == lineage->from.step && checkpoint == lineage->from.checkpoint;
    lineage->leads_beyond |= step > lineage->from.step;
    lineage->covers_step |= step <= lineage->from.step;
}

static Place free_shelf(Place place) {
    bool is_taken = true;
    for (place.shelf = PLAIN; is_taken;) {
        place.shelf++;
        Files files = all_files(place);
        is_taken = files.count > 0;
        files_free(&files);
    }
    return place;
}

typedef bool Transfer(const char *from, const char *to, Error *error);

static bool transfer(Place from, Place to, Transfer *how, Error *error) {
    Files files = all_files(from);
    bool ok = true;
    for (size_t i = 0; ok && i < files.count; i++) {
        char *old_path = path_in(from, files.tails[i]), *new_path = path_in(to, files.tails[i]);
        char *home = path_parent(new_path);
        ok = folder_create(home, error) && how(old_path, new_path, error);
        free(home);
        free(old_path);
        free(new_path);
    }
    files_free(&files);
    return ok;
}

static long find_own_shelf(Place plain, Resumption from) {
    long found = NOWHERE;
    DIR *stream = opendir(plain.folder);
    for (const struct dirent *entry; stream && (entry = readdir(stream));) {
        if (!string_starts_with(entry->d_name, plain.kind->shelf))
            continue;
        long shelf = atol(entry->d_name + strlen(plain.kind->shelf));
        if (shelf > found && survey(on_shelf(plain, shelf), from).lineage.leads_here)
            found = shelf;
    }
    if (stream)
        closedir(stream);
    return found;
}

// Records from before their lineage was kept are taken for the run's own.
static long find_own(Place plain, Lineage lineage) {
    if (lineage.from.step == 0)
        return NOWHERE;
    long shelf = lineage.leads_here ? PLAIN : find_own_shelf(plain, lineage.from);
    return shelf == NOWHERE && !lineage.covers_step ? PLAIN : shelf;
}

static char *name_place(Place place) {
    return path_in(place, *place.kind->joint ? "" : place.kind->tails[0]);
}

// The run that has them open goes on writing in them, wherever they are.
static bool shelve(Place plain, Place shelf, Survey present, Error *error) {
    char *name = name_place(shelf);
    bool ok = transfer(plain, shelf, path_publish, error);
    if (ok && present.is_in_use)
        log_warning("another run is using %s; its %s go on in %s", plain.folder, plain.kind->what,
                    name);
    else if (ok && present.has_records)
        log_notice("the %s of an earlier run are now in %s", plain.kind->what, name);
    free(name);
    return ok;
}

static bool keep_whole_copy(Place plain, Error *error) {
    Place shelf = free_shelf(plain);
    char *name = name_place(shelf);
    bool ok = transfer(plain, shelf, file_copy, error);
    if (ok)
        log_notice("the %s so far, later steps included, are kept in %s", plain.kind->what, name);
    free(name);
    return ok;
}

static bool bring_back(Place shelf, Resumption from, Error *error) {
    Survey found = survey(shelf, from);
    bool stays = found.lineage.leads_beyond || found.is_in_use;
    bool ok = transfer(shelf, on_shelf(shelf, PLAIN), stays ? file_copy : path_publish, error);
    char *name = name_place(shelf);
    rmdir(name); // if it is a folder, and empty now
    free(name);
    return ok;
}

bool record_set_check_folder(const char *folder, Error *error) {
    return folder_create(folder, error) &&
           (access(folder, W_OK) == 0 ||
            fail_errno(error, ERROR_RUN, "cannot write in %s", folder));
}

bool record_set_take(const RecordKind *kind, const char *folder, Resumption from, FileLock *turn,
                     Error *error) {
    // The jobs of a sweep start at the same moment. Without locks, they take their chance.
    char *path = string_format("%s/.records.lock", folder);
    file_lock_take(turn, path, true);
    free(path);

    Place plain = {kind, folder, PLAIN};
    Survey present = survey(plain, from);
    long own = find_own(plain, present.lineage);
    if (own == PLAIN && !present.is_in_use)
        return !present.lineage.leads_beyond || keep_whole_copy(plain, error);
    if (own == NOWHERE && !present.is_in_use && !present.has_records)
        return true;
    Place shelf = free_shelf(plain);
    return shelve(plain, shelf, present, error) &&
           (own == NOWHERE || bring_back(own == PLAIN ? shelf : on_shelf(plain, own), from, error));
}
