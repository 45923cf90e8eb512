#include "checkpoint/recovery.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/save_folder.h"
#include "comm/job.h"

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
            StoredTensor one_piece = {tensor->name, tensor->shape, tensor->axis, &tensor->pieces[i],
                                      1};
            if ((int)(tensor->pieces[i].file / 2 % job()->size) == job()->rank &&
                !checkpoint_verify(checkpoint, &one_piece, error))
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

static bool fall_back(const char *save, int64_t first, int64_t sound, Error *error) {
    if (!save_folder_set_latest(save, sound, error))
        return false;
    for (int64_t step = first; step > sound; step = save_folder_newest_before(save, step))
        if (!save_folder_mark_damaged(save, step, error))
            return false;
    return true;
}

bool recovery_mend(const char *save, bool with_optimizer, Error *error) {
    int64_t named = -1;
    if (job()->rank == 0 && !save_folder_read_latest(save, &named, error))
        named = -1;
    job_broadcast(&named, sizeof named);
    int64_t first = newest_before(save, named < 0 ? INT64_MAX : named + 1), step = first;
    Text faults = {0};
    if (first != named && job()->rank == 0 && named < 0)
        text_printf(&faults, "\n  %s", error->message);
    else if (first != named)
        text_printf(&faults, "\n  %s has no global_step%" PRId64 ", which its file `latest` names",
                    save, named);

    Verdict verdict = NOT_OURS;
    for (; step >= 0 && (verdict = examine(save, step, with_optimizer, error)) == DAMAGED;
         step = newest_before(save, step)) {
        job_carry_on();
        text_printf(&faults, "\n  %s", error->message);
    }
    bool ok = true;
    if (verdict == DAMAGED) {
        ok = fail_input(error,
                        "%s has no sound checkpoint to resume from:%s\nRestore one, or give "
                        "save another folder to start again",
                        save, faults.data);
    } else if (verdict == SOUND && step != named) {
        log_warning("falling back to %s/global_step%" PRId64 ", the newest sound checkpoint%s:%s",
                    save, step, step < first ? ", and renaming the damaged to .damaged" : "",
                    faults.data);
        ok = job()->rank > 0 || fall_back(save, first, step, error);
    }
    text_free(&faults);
    return job_agree(ok, error);
}
