#include "checkpoint/recovery.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/save_folder.h"
#include "comm/job.h"

static StoredTensor one_piece(const StoredTensor *tensor, size_t index) {
    StoredTensor part = *tensor;
    part.pieces += index;
    part.piece_count = 1;
    return part;
}

// The writers' files are dealt out, so that on the same layout a rank checks what it will then
// load.
static bool verify_own_share(Checkpoint *checkpoint, bool with_optimizer, Error *error) {
    const Manifest *manifest = &checkpoint->manifest;
    // A run that started with no_load_optim has moments of its own, which it resumes with.
    with_optimizer |= json_is_true(json_object_get(manifest->record.config, "no_load_optim"));
    for (StoredTensor *tensor = manifest->tensors;
         tensor < manifest->tensors + manifest->tensor_count; tensor++) {
        if (!with_optimizer && checkpoint_is_optimizer_state(tensor))
            continue;
        for (size_t i = 0; i < tensor->piece_count; i++) {
            StoredTensor piece = one_piece(tensor, i);
            if ((int)(tensor->pieces[i].file / 2 % job()->size) == job()->rank &&
                !checkpoint_verify(checkpoint, &piece, error))
                return false;
        }
    }
    return true;
}

typedef enum {
    SOUND,
    DAMAGED,
    NOT_OURS // another program's, or a later version's
} Verdict;

static Verdict examine(const char *save, int64_t step, bool with_optimizer, Error *error) {
    char *folder = NULL;
    Checkpoint checkpoint = {0};
    bool found = save_folder_resolve(save, step, &folder, error) == RESOLVED_FOUND;
    bool opened = found && checkpoint_open(&checkpoint, folder, error);
    // A rank that cannot see the folder at all has another disk, which is no damage.
    int64_t doubts = !found || (!opened && manifest_is_foreign(folder));
    job_sum(&doubts, 1);
    bool sound =
        doubts || job_agree(opened && verify_own_share(&checkpoint, with_optimizer, error), error);
    checkpoint_close(&checkpoint);
    free(folder);
    return doubts ? NOT_OURS : sound ? SOUND : DAMAGED;
}

// Rank 0's view of the folder is everyone's.
static int64_t newest_before(const char *save, int64_t end) {
    int64_t step = job()->rank == 0 ? save_folder_newest_before(save, end) : 0;
    job_broadcast(&step, sizeof step);
    return step;
}

// The step to try first. If `latest` names one that is missing from the middle of the line, nobody
// can say whether the user meant to go back, so that is left for the reader to refuse.
static int64_t follow_latest(const char *save, Text *faults) {
    Error error;
    int64_t named, newest = save_folder_newest_before(save, INT64_MAX);
    if (!save_folder_read_latest(save, &named, &error))
        text_printf(faults, "\n  %s", error.message);
    else if (named > newest)
        text_printf(faults, "\n  %s has no global_step%" PRId64 ", which its file `latest` names",
                    save, named);
    else
        return save_folder_newest_before(save, named + 1) == named ? named : -1;
    return newest;
}

Recovery recovery_find(const char *save, bool with_optimizer) {
    Recovery recovery = {.step = STEP_LATEST};
    if (job()->rank == 0)
        recovery.first = follow_latest(save, &recovery.faults);
    job_broadcast(&recovery.first, sizeof recovery.first);
    for (int64_t step = recovery.first; step >= 0; step = newest_before(save, step)) {
        Error error;
        Verdict verdict = examine(save, step, with_optimizer, &error);
        recovery.is_lost = verdict == DAMAGED;
        if (verdict == SOUND)
            recovery.step = step;
        if (verdict != DAMAGED)
            break;
        job_carry_on();
        text_printf(&recovery.faults, "\n  %s", error.message);
    }
    return recovery;
}

bool recovery_report(const Recovery *recovery, const char *save, Error *error) {
    if (recovery->is_lost) {
        bool has_later = save_folder_newest_before(save, INT64_MAX) > recovery->first;
        return fail_input(error,
                          "%s has no sound checkpoint to resume from:%s\nRestore one, %sor use "
                          "other save and load folders for a new run",
                          save, recovery->faults.data,
                          has_later ? "name one of its later steps with --iteration, " : "");
    }
    if (recovery->step != STEP_LATEST && recovery->faults.length)
        log_warning("falling back to %s/global_step%" PRId64 ", the newest sound checkpoint%s:%s",
                    save, recovery->step,
                    recovery->step < recovery->first ? ", and renaming the damaged to .damaged"
                                                     : "",
                    recovery->faults.data);
    return true;
}

bool recovery_mark_damaged(const Recovery *recovery, const char *save, Error *error) {
    if (recovery->step == STEP_LATEST)
        return true;
    bool ok = save_folder_set_latest(save, recovery->step, error);
    for (int64_t step = recovery->first; ok && step > recovery->step;
         step = save_folder_newest_before(save, step))
        ok = save_folder_mark_damaged(save, step, error);
    return ok;
}

static FileTimes times_of(const char *folder, const char *name) {
    char *path = string_format("%s/%s", folder, name);
    FileTimes times = file_times(path);
    free(path);
    return times;
}

// A flag for each file. The manifest is written after them all.
static bool *find_changed_files(const Checkpoint *checkpoint) {
    const Manifest *manifest = &checkpoint->manifest;
    int64_t saved = times_of(checkpoint->folder, MANIFEST_NAME).written;
    bool *changed = memory_new(manifest->file_count, sizeof *changed);
    for (size_t i = 0; i < manifest->file_count; i++)
        changed[i] = times_of(checkpoint->folder, manifest->files[i]).changed >= saved;
    return changed;
}

static bool check_pieces(Checkpoint *checkpoint, Error *error) {
    const Manifest *manifest = &checkpoint->manifest;
    bool *changed = find_changed_files(checkpoint), ok = true;
    for (size_t i = 0; ok && i < manifest->tensor_count; i++)
        for (size_t j = 0; ok && j < manifest->tensors[i].piece_count; j++) {
            StoredTensor piece = one_piece(&manifest->tensors[i], j);
            ok = changed[piece.pieces->file] ? checkpoint_verify(checkpoint, &piece, error)
                                             : checkpoint_locate(checkpoint, &piece, error);
        }
    free(changed);
    return ok;
}

bool recovery_is_resumable(const char *folder) {
    Checkpoint checkpoint;
    Error error;
    bool is = checkpoint_open(&checkpoint, folder, &error) && check_pieces(&checkpoint, &error);
    if (!is)
        log_warning("%s does not count toward keep_last_n_checkpoints: %s", folder, error.message);
    checkpoint_close(&checkpoint);
    return is;
}
