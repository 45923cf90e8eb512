#include "report/metrics.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

static bool set_aside(const char *path, const char *folder, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || status.st_size == 0)
        return true;
    char *name = NULL;
    for (int number = 1; !name || path_exists(name); number++) {
        free(name);
        name = string_format("%s/metrics.%d.jsonl", folder, number);
    }
    bool ok = path_publish(path, name, error);
    if (ok)
        log_notice("the metrics of an earlier run are now in %s", name);
    free(name);
    return ok;
}

static bool will_be_repeated(const json_t *line, int64_t step, bool validated) {
    const char *event = json_string_value(json_object_get(line, "event"));
    int64_t its_step = json_integer_value(json_object_get(line, "step"));
    if (!event || its_step != step)
        return event && its_step > step;
    return strcmp(event, "test") == 0 || (strcmp(event, "validation") == 0 && !validated);
}

// Where the first line begins that is to be repeated, or that a crash left unfinished.
static off_t length_to_keep(FILE *stream, int64_t step, bool validated) {
    char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stream)) > 0; kept += length) {
        json_t *object = json_loadb(line, length, 0, NULL);
        bool ends_here = line[length - 1] != '\n' || will_be_repeated(object, step, validated);
        json_decref(object);
        if (ends_here)
            break;
    }
    free(line);
    return kept;
}

// After a rollback these lines may be the only record of steps that will now go differently.
static bool cut_off(Metrics *metrics, const char *folder, off_t length, Error *error) {
    FILE *stream = metrics->stream, *kept = NULL;
    char *path = string_format("%s/metrics.superseded.jsonl", folder), block[4096];
    bool ok = fseeko(stream, length, SEEK_SET) == 0;
    for (size_t count; ok && (count = fread(block, 1, sizeof block, stream)) > 0;)
        ok = (kept || (kept = fopen(path, "ae"))) && fwrite(block, 1, count, kept) == count;
    if (kept)
        ok = fclose(kept) == 0 && ok;
    free(path);
    return (ok && ftruncate(fileno(stream), length) == 0 && fseeko(stream, 0, SEEK_END) == 0) ||
           fail_errno(error, ERROR_RUN, "cannot write in %s", folder);
}

bool metrics_open(Metrics *metrics, const char *folder, int64_t step, bool validated,
                  Error *error) {
    *metrics = (Metrics){0};
    if (!folder)
        return true;
    metrics->path = string_format("%s/metrics.jsonl", folder);
    if (!folder_create(folder, error) || (step == 0 && !set_aside(metrics->path, folder, error)))
        return false;
    metrics->stream = fopen(metrics->path, "a+e");
    if (!metrics->stream)
        return fail_errno(error, ERROR_RUN, "cannot write %s", metrics->path);
    return cut_off(metrics, folder, length_to_keep(metrics->stream, step, validated), error);
}

void metrics_close(Metrics *metrics) {
    if (metrics->stream)
        fclose(metrics->stream);
    free(metrics->path);
    *metrics = (Metrics){0};
}

// JSON has no NaN or infinity.
static json_t *number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static bool write_line(Metrics *metrics, json_t *object, Error *error) {
    FILE *stream = metrics->stream;
    bool ok = !stream ||
              (json_dumpf(object, stream, 0) == 0 && fputc('\n', stream) >= 0 && !fflush(stream)) ||
              fail_errno(error, ERROR_RUN, "cannot write %s", metrics->path);
    json_decref(object);
    return ok;
}

bool metrics_write_step(Metrics *metrics, const StepReport *report, Error *error) {
    json_t *object = json_pack(
        "{ss sI so so so so}", "event", "train", "step", (json_int_t)report->step, "loss",
        number(report->loss), "lr", number(report->learning_rate), "grad_norm",
        number(report->gradient_norm), "tokens_per_sec", number(report->tokens_per_second));
    if (report->loss_scale > 0)
        json_object_set_new(object, "loss_scale", number(report->loss_scale));
    if (report->skipped)
        json_object_set_new(object, "skipped", json_true());
    return write_line(metrics, object, error);
}

bool metrics_write_evaluation(Metrics *metrics, const EvaluationReport *report, Error *error) {
    json_t *object = json_pack("{ss sI so sI sI}", "event", report->event, "step",
                               (json_int_t)report->step, "loss", number(report->loss), "samples",
                               (json_int_t)report->samples, "tokens", (json_int_t)report->tokens);
    return write_line(metrics, object, error);
}

bool metrics_sync(Metrics *metrics, Error *error) {
    return !metrics->stream || fsync(fileno(metrics->stream)) == 0 || errno == EINVAL ||
           fail_errno(error, ERROR_RUN, "cannot write %s", metrics->path);
}
