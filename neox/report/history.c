#include "report/history.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"
#include "base/streams/text_stream.h"
#include "report/metrics.h"

// The run may still be writing, and would go on in the file that an editor has replaced.
#define MEND "in a copy of the file, correct the line or delete it"

enum {
    LONGEST_LINE = 16 << 20, // with the norms of tens of thousands of experts' tensors
    LARGEST_DESCRIPTION = 64 << 20,
    MAX_LINES = 5000000, // a page of more would be too large for a browser
};

const char *const detail_names[DETAIL_COUNT] = {PARAMETER_NORMS, GRADIENT_NORMS,
                                                OPTIMIZER_STATE_NORMS, EXPERT_LOADS, "numbers"};

typedef struct {
    History *history;
    const char *path;
    int64_t line;
    bool met_unknown_event;
} Reader;

static bool read_number(const json_t *object, const char *key, double *number, Error *error) {
    const json_t *value = json_object_get(object, key);
    *number = json_is_number(value) ? json_number_value(value) : NAN;
    return !value || json_is_null(value) || json_is_number(value) ||
           fail_input(error, "%s is not a number or null; " MEND, key);
}

// In logs that were joined by hand, a step comes again where a run was resumed.
static void forget_from(Reader *reader, int64_t step) {
    History *history = reader->history;
    size_t before = history->step_count;
    while (history->step_count && history->steps[history->step_count - 1].step >= step)
        history->step_count--;
    if (history->step_count == before)
        return;
    while (history->evaluation_count &&
           history->evaluations[history->evaluation_count - 1].step >= step)
        history->evaluation_count--;
    for (Detail detail = 0; detail < DETAIL_COUNT; detail++)
        timeline_forget_from(&history->details[detail], step);
    log_notice("%s:%" PRId64 ": the run goes back to step %" PRId64
               "; what earlier lines say from there on is left out",
               reader->path, reader->line, step);
}

static void add_details(History *history, const json_t *object, int64_t step) {
    static const char *const keys[] = {"noise_scale", "balance_loss", "batch_size",
                                       "curriculum_seqlen"};
    for (Detail detail = 0; detail < DETAIL_NUMBERS; detail++)
        timeline_add(&history->details[detail], step,
                     json_object_get(object, detail_names[detail]));
    json_t *numbers = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(numbers, keys[i], json_object_get(object, keys[i]));
    timeline_add(&history->details[DETAIL_NUMBERS], step, numbers);
    json_decref(numbers);
}

static bool add_step(Reader *reader, const json_t *object, int64_t step, Error *error) {
    StepReport report = {step, .skipped = json_is_true(json_object_get(object, "skipped")),
                         .measures = measures_from_json(object)};
    double tokens;
    if (!read_number(object, "loss", &report.loss, error) ||
        !read_number(object, "tokens", &tokens, error) ||
        !read_number(object, "lr", &report.learning_rate, error) ||
        !read_number(object, "grad_norm", &report.gradient_norm, error) ||
        !read_number(object, "tokens_per_sec", &report.tokens_per_second, error))
        return false;
    report.tokens = tokens > 0 && tokens < 1e15 ? (int64_t)tokens : 0;
    forget_from(reader, step);
    History *history = reader->history;
    add_details(history, object, step);
    history->steps = array_make_space(history->steps, history->step_count, sizeof report);
    history->steps[history->step_count++] = report;
    return true;
}

static bool add_evaluation(History *history, const json_t *object, EvaluationReport report,
                           Error *error) {
    size_t count = history->evaluation_count;
    if (count && history->evaluations[count - 1].step > report.step)
        return fail_input(error, "this evaluation follows one of a later step; " MEND);
    if (!read_number(object, "loss", &report.loss, error))
        return false;
    history->evaluations = array_make_space(history->evaluations, count, sizeof report);
    history->evaluations[history->evaluation_count++] = report;
    return true;
}

static bool add_coord_check(History *history, json_t *object, Error *error) {
    if (!(json_number_value(json_object_get(object, "width")) >= 1) ||
        !json_is_boolean(json_object_get(object, "mup")) ||
        !json_is_object(json_object_get(object, "sizes")))
        return fail_input(error, "a coord_check needs a width, mup and sizes; " MEND);
    json_array_append(history->coord_checks, object);
    return true;
}

static bool add_object(Reader *reader, json_t *object, Error *error) {
    const char *event = json_string_value(json_object_get(object, "event"));
    const json_t *number = json_object_get(object, "step");
    double step = json_is_number(number) ? json_number_value(number) : -1;
    if (!event)
        return fail_input(error, "it has no \"event\", so it is not a line of neox's metrics");
    bool is_step = strcmp(event, "train") == 0, is_test = strcmp(event, "test") == 0;
    bool is_check = strcmp(event, "coord_check") == 0;
    if (!is_step && !is_test && !is_check && strcmp(event, "validation") != 0) {
        if (!reader->met_unknown_event)
            log_notice("%s:%" PRId64 ": its event is not train, validation, test or "
                       "coord_check; such lines are left out",
                       reader->path, reader->line);
        reader->met_unknown_event = true;
        return true;
    }
    if (step < 0 || step > 1e15 || step != floor(step))
        return fail_input(error, "step is not a whole number; " MEND);
    if (is_check)
        return add_coord_check(reader->history, object, error);
    if (is_step)
        return add_step(reader, object, (int64_t)step, error);
    return add_evaluation(reader->history, object,
                          (EvaluationReport){is_test ? "test" : "validation", (int64_t)step,
                                             .measures = measures_from_json(object)},
                          error);
}

static bool add_line(Reader *reader, const char *line, size_t length, bool ended, Error *error) {
    if (++reader->line > MAX_LINES)
        return fail_input(error, "a report takes at most %s lines of a run; give a part of it",
                          label_count(MAX_LINES).text);
    if (strspn(line, " \t") >= length)
        return true;
    json_error_t problem;
    json_t *object = json_loadb(line, length, JSON_DECODE_INT_AS_REAL, &problem);
    if (!object)
        return (!ended && line[0] == '{') ||
               fail_input(error, "it is not JSON (%s); " MEND, problem.text);
    bool ok = add_object(reader, object, error);
    json_decref(object);
    return ok;
}

// Leaves in `text` what follows its last line break.
static bool add_whole_lines(Reader *reader, Text *text, Error *error) {
    size_t used = 0;
    for (const char *end;
         used < text->length && (end = memchr(text->data + used, '\n', text->length - used));
         used = end + 1 - text->data)
        if (!add_line(reader, text->data + used, end - text->data - used, true, error))
            return false;
    if (used > 0)
        memmove(text->data, text->data + used, text->length - used + 1);
    text->length -= used;
    if (text->length <= LONGEST_LINE)
        return true;
    reader->line++;
    return fail_input(error, "it is longer than 16 MiB, so it is not a line of neox's metrics");
}

static bool read_lines(const char *path, History *history, Error *error) {
    TextStream stream;
    if (!text_stream_open(&stream, path, error))
        return false;
    Reader reader = {history, path};
    Text text = {0};
    bool ok = true;
    while (ok && !stream.ended) {
        text_stream_read(&stream, &text);
        ok = add_whole_lines(&reader, &text, error) && text_stream_check(&stream, error);
    }
    ok = ok && (text.length == 0 || add_line(&reader, text.data, text.length, false, error));
    text_free(&text);
    text_stream_close(&stream);
    return ok || fail_within(error, "%s:%" PRId64, path, max_i64(reader.line, 1));
}

static bool read_description(const char *path, History *history, Error *error) {
    Text text = {0};
    if (!text_stream_read_file(path, LARGEST_DESCRIPTION, &text, error)) {
        text_free(&text);
        return false;
    }
    json_error_t problem;
    history->description = json_loadb(text.length ? text.data : "", text.length, 0, &problem);
    text_free(&text);
    return history->description ||
           fail_input(error, "%s:%d: it is not JSON (%s); a report can do without the file", path,
                      problem.line, problem.text);
}

double history_tokens_after(const History *history, double steps) {
    size_t count = history->size_count;
    while (count > 1 && history->sizes[count - 1].step > steps)
        count--;
    StepSize size = count ? history->sizes[count - 1] : (StepSize){0, NAN, NAN};
    return size.before + fmax(steps - size.step, 0) * size.tokens;
}

static void add_size(History *history, double step, double tokens) {
    size_t count = history->size_count;
    StepSize last = count ? history->sizes[count - 1] : (StepSize){0};
    double before = count ? history_tokens_after(history, step) : 0;
    if (!(tokens >= 1) || tokens == last.tokens || step < last.step || !isfinite(before))
        return;
    history->sizes = array_make_space(history->sizes, count, sizeof last);
    history->sizes[history->size_count++] = (StepSize){step, before, tokens};
}

// The description has a pair for the start, and for each resume that changed the data. Under a ramp
// or a curriculum, each step's line has its own.
static void find_sizes(History *history) {
    const json_t *pairs = json_object_get(history->description, "step_sizes");
    double usual = json_number_value(json_object_get(history->description, "tokens_per_step"));
    if (json_array_size(pairs) == 0)
        add_size(history, 0, usual);
    for (size_t i = 0, next = 0; i < history->step_count; i++) {
        double done = (double)history->steps[i].step - 1;
        for (const json_t *pair; (pair = json_array_get(pairs, next)); next++) {
            double from = json_number_value(json_array_get(pair, 0));
            if (from > done)
                break;
            usual = json_number_value(json_array_get(pair, 1));
            add_size(history, from, usual);
        }
        add_size(history, done, history->steps[i].tokens ? history->steps[i].tokens : usual);
    }
}

static bool read_files(const char *path, History *history, Error *error) {
    char *description = metrics_description_path(path);
    bool ok = read_lines(path, history, error) &&
              (!path_exists(description) || read_description(description, history, error));
    free(description);
    find_sizes(history);
    return ok && (history->step_count || history->evaluation_count ||
                  json_array_size(history->coord_checks) ||
                  fail_input(error, "%s has no steps yet", path));
}

bool history_read(const char *path, History *history, Error *error) {
    *history = (History){.coord_checks = json_array()};
    for (Detail detail = 0; detail < DETAIL_EXPERT_LOADS; detail++)
        history->details[detail].keeps_largest = true;
    if (!path_is_folder(path))
        return read_files(path, history, error);
    char *file = string_format("%s/metrics.jsonl", path);
    bool ok = path_exists(file)
                  ? read_files(file, history, error)
                  : fail_input(error, "%s has no metrics.jsonl; give a run's log_dir", path);
    free(file);
    return ok;
}

void history_free(History *history) {
    free(history->steps);
    free(history->evaluations);
    free(history->sizes);
    for (Detail detail = 0; detail < DETAIL_COUNT; detail++)
        timeline_free(&history->details[detail]);
    json_decref(history->coord_checks);
    json_decref(history->description);
    *history = (History){0};
}
