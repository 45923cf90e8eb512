#include "infer/task.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/streams/text_stream.h"
#include "base/utf8.h"
#include "base/whitespace.h"

#define FORMATS                                                                                    \
    "a line is {\"context\": TEXT, \"choices\": [TEXT, ...], \"answer\": INDEX} or {\"text\": "    \
    "TEXT}"

// With no context, the token that begins a document stands in for one.
static bool encode_alone(const Session *session, const Text *whole, Candidate *choice,
                         Error *error) {
    int32_t first = tokenizer_bos(session->tokenizer);
    Tokens *tokens = &choice->tokens;
    tokens->count = 0;
    if ((first < 0 && !tokenizer_require_eod(session->tokenizer, "an empty context", error)) ||
        !tokens_append(tokens, &first, 1, error) ||
        !encoder_encode_piece(session->encoder, whole->data, whole->length, true, tokens, error))
        return false;
    if (tokens->count > 1 && tokens->ids[1] == first)
        memmove(tokens->ids, tokens->ids + 1, --tokens->count * sizeof first);
    choice->scored = (int64_t)tokens->count - 1;
    return true;
}

// As the harness does it: whitespace that ends the context belongs to the continuation, whose ids
// are those of the whole text beyond as many as the context has by itself.
static bool encode_pair(const Session *session, const Text *whole, size_t context,
                        Candidate *choice, Error *error) {
    context -= whitespace_at_end(whole->data, context);
    if (context == 0)
        return encode_alone(session, whole, choice, error);
    Tokens all = {0};
    bool ok = session_encode(session, whole->data, context, &choice->tokens, error) &&
              session_encode(session, whole->data, whole->length, &all, error);
    size_t known = choice->tokens.count;
    choice->scored = max_i64((int64_t)all.count - (int64_t)known, 0);
    if (ok && known == 0)
        ok = encode_alone(session, whole, choice, error);
    else if (ok && choice->scored > 0)
        ok = tokens_append(&choice->tokens, all.ids + known, choice->scored, error);
    free(all.ids);
    return ok;
}

static bool check_length(const Config *config, const Candidate *choice, Error *error) {
    if (choice->scored == 0)
        return fail_input(error, "a continuation has no token of its own, so it cannot be scored");
    return choice->scored <= config->model.seq_length ||
           fail_input(error, "a continuation has %s tokens, but seq_length is %s (%s)",
                      label_count(choice->scored).text, label_count(config->model.seq_length).text,
                      config_where(config, "seq_length"));
}

// A space goes between the context and each of the continuations, a JSON array of strings.
static bool encode_question(Task *task, Question *question, const Session *session, Slice context,
                            const json_t *continuations, Error *error) {
    question->count = (int64_t)json_array_size(continuations);
    question->choices = memory_new(question->count, sizeof(Candidate));
    bool ok = true, truncated = false;
    for (int64_t i = 0; ok && i < question->count; i++) {
        Candidate *choice = &question->choices[i];
        Slice text = slice_of_json(json_array_get(continuations, i));
        for (size_t byte = 0; byte < text.length; byte++)
            choice->characters += !is_trail_byte(text.data[byte]);
        Text whole = {0};
        text_append(&whole, context.data, context.length);
        text_append(&whole, " ", 1);
        text_append(&whole, text.data, text.length);
        ok = encode_pair(session, &whole, context.length, choice, error) &&
             check_length(session->config, choice, error);
        text_free(&whole);

        Tokens *tokens = &choice->tokens;
        size_t limit = session->config->model.seq_length + 1;
        if (tokens->count > limit) {
            memmove(tokens->ids, tokens->ids + tokens->count - limit, limit * sizeof(int32_t));
            tokens->count = limit;
            truncated = true;
        }
        task->longest = max_i64(task->longest, (int64_t)tokens->count - 1);
    }
    task->truncated += truncated;
    return ok;
}

// The names that data sets give each field, in order of preference.
static const char *const context_names[] = {"context", "query", "question", NULL};
static const char *const choices_names[] = {"choices", "options", NULL};
static const char *const answer_names[] = {"answer", "label", "gold", NULL};

// The first of the names that the object has, or NULL.
static const char *find_name(const json_t *object, const char *const *names) {
    while (*names && !json_object_get(object, *names))
        names++;
    return *names;
}

// Its index, its text, or its index as a string. -1 if it is none of those.
static int64_t find_answer(const json_t *answer, const json_t *choices) {
    double count = (double)json_array_size(choices), index = -1;
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (json_equal(json_array_get(choices, i), answer))
            return (int64_t)i;
    Slice text = slice_of_json(answer);
    if (json_is_number(answer))
        index = json_number_value(answer);
    else if (text.length > 0 && strspn(text.data, "0123456789") == text.length)
        index = strtod(text.data, NULL);
    return index >= 0 && index < count && index == (double)(int64_t)index ? (int64_t)index : -1;
}

// A second name for a field may repeat what the first says, and a context may hold its question.
// Anything more would be left out of the score.
static bool check_rivals(const json_t *object, const char *context, const char *choices,
                         const char *answer, Error *error) {
    const json_t *list = json_object_get(object, choices);
    Slice whole = slice_of_json(json_object_get(object, context));
    for (const char *const *name = context_names; *name; name++) {
        Slice part = slice_of_json(json_object_get(object, *name));
        if (part.length && !memmem(whole.data, whole.length, part.data, part.length))
            return fail_input(error, "only \"%s\" would be read, and not \"%s\"; join them in one",
                              context, *name);
    }
    for (const char *const *name = answer_names; *name; name++) {
        int64_t index = find_answer(json_object_get(object, *name), list);
        if (index >= 0 && index != find_answer(json_object_get(object, answer), list))
            return fail_input(error, "\"%s\" and \"%s\" name different choices; remove one", answer,
                              *name);
    }
    return true;
}

// This and read_last_word remove from the object the fields that they use.
static bool read_choices(Task *task, Question *question, const Session *session, json_t *object,
                         Error *error) {
    const char *context_name = find_name(object, context_names);
    const char *choices_name = find_name(object, choices_names);
    const char *answer_name = find_name(object, answer_names);
    context_name = context_name ? context_name : "text";
    const json_t *context = json_object_get(object, context_name);
    const json_t *choices = json_object_get(object, choices_name);
    size_t count = json_array_size(choices);
    if (!json_is_string(context))
        return fail_input(error, "\"context\" must be a string; " FORMATS);
    for (size_t i = 0; i < count || i < 2; i++)
        if (!json_is_string(json_array_get(choices, i)))
            return fail_input(error, "\"%s\" must be a list of two or more strings", choices_name);
    question->answer = find_answer(json_object_get(object, answer_name), choices);
    if (question->answer < 0)
        return fail_input(error, "\"%s\" must be one of the choices, or its index from 0 to %zu",
                          answer_name ? answer_name : "answer", count - 1);
    bool ok = check_rivals(object, context_name, choices_name, answer_name, error) &&
              encode_question(task, question, session, slice_of_json(context), choices, error);
    json_object_del(object, context_name);
    json_object_del(object, choices_name);
    json_object_del(object, answer_name);
    return ok;
}

static bool read_last_word(Task *task, Question *question, const Session *session, json_t *object,
                           Error *error) {
    const char *stray = find_name(object, answer_names);
    stray = stray ? stray : find_name(object, context_names);
    if (stray)
        return fail_input(error, "there is a field \"%s\", but no \"choices\" list; " FORMATS,
                          stray);
    Slice text = slice_of_json(json_object_get(object, "text"));
    if (!text.data)
        return fail_input(error, "there is no \"choices\" list and no \"text\" string; " FORMATS);
    const char *space = memrchr(text.data, ' ', text.length), *word = space ? space + 1 : text.data;
    if (word == text.data + text.length)
        return fail_input(error, "\"text\" must end with the word to predict, not with a space");
    json_t *continuations = json_pack("[s%]", word, (size_t)(text.data + text.length - word));
    bool ok =
        encode_question(task, question, session, (Slice){text.data, space ? space - text.data : 0},
                        continuations, error);
    json_decref(continuations);
    json_object_del(object, "text");
    return ok;
}

// Adds the names of the fields that it does not use to `unused`.
static bool read_line(Task *task, const Session *session, Slice line, json_t *unused,
                      Error *error) {
    json_error_t problem;
    size_t flags = JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES;
    json_t *object = json_loadb(line.data, line.length, flags, &problem);
    if (!object)
        return fail_input(error, "not JSON (%s); " FORMATS, problem.text);
    bool is_last_word = !find_name(object, choices_names);
    if (task->count == 0)
        task->is_last_word = is_last_word;
    task->questions = array_make_space(task->questions, task->count, sizeof(Question));
    Question *question = &task->questions[task->count++];
    *question = (Question){0};
    bool ok =
        is_last_word == task->is_last_word
            ? (is_last_word ? read_last_word : read_choices)(task, question, session, object, error)
            : fail_input(
                  error,
                  "this line has %s\"choices\", unlike the first; a file is one kind of task",
                  is_last_word ? "no " : "");
    json_object_update_missing(unused, object);
    json_decref(object);
    return ok;
}

static void name_unused(const Task *task, json_t *unused, const char *path) {
    json_t *names = json_array();
    for (void *at = json_object_iter(unused); at; at = json_object_iter_next(unused, at))
        json_array_append_new(names, json_string(json_object_iter_key(at)));
    char *listed = json_dumps(names, JSON_ENSURE_ASCII);
    if (json_array_size(names))
        log_notice("%s is scored as %s, without its fields %.500s", path,
                   task->is_last_word ? "last-word prediction" : "multiple choice", listed);
    free(listed);
    json_decref(names);
}

static char *name_of(const char *path) {
    static const char *const suffixes[] = {".gz", ".zst", ".jsonl", ".ndjson", ".json"};
    char *name = string_format("%s", basename(path));
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (string_ends_with(name, suffixes[i]))
            name[strlen(name) - strlen(suffixes[i])] = '\0';
    Text repaired = {0};
    utf8_append_repaired(&repaired, name, strlen(name));
    free(name);
    return repaired.data ? repaired.data : string_format("task");
}

bool task_read(Task *task, const Session *session, const char *path, Error *error) {
    *task = (Task){name_of(path)};
    if (!path_exists(path))
        return fail_input(error,
                          "there is no file %s; a task is a local JSON Lines file, and for those "
                          "that lm-evaluation-harness downloads, run it on a `neox export`",
                          path);
    Text file = {0};
    json_t *unused = json_object();
    bool ok = text_stream_read_file(path, TASK_MAX_BYTES, &file, error);
    for (size_t done = 0, number = 1; ok && done < file.length; number++) {
        const char *start = file.data + done, *end = memchr(start, '\n', file.length - done);
        Slice line = {start, end ? (size_t)(end - start) : file.length - done};
        done += line.length + 1;
        ok = whitespace_at_start(line.data, line.length) == line.length ||
             read_line(task, session, line, unused, error) ||
             fail_within(error, "%s:%zu", path, number);
    }
    if (ok)
        name_unused(task, unused, path);
    json_decref(unused);
    text_free(&file);
    return ok && (task->count > 0 || fail_input(error, "%s has no questions; " FORMATS, path));
}

void task_free(Task *task) {
    for (Question *question = task->questions; question && question < task->questions + task->count;
         question++) {
        for (int64_t i = 0; i < question->count; i++)
            free(question->choices[i].tokens.ids);
        free(question->choices);
    }
    free(task->questions);
    free(task->name);
    *task = (Task){0};
}
