#include "infer/evaluate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "comm/job.h"
#include "data/dataset/tokenizer_check.h"
#include "engine/evaluation.h"
#include "infer/scoring.h"
#include "infer/text_loss.h"

typedef struct {
    Session session;
    RawData raw;
    Loader *loader; // NULL if no loss is to be measured
    Preferences preferences;
    Task *tasks;
    int64_t task_count;
    TextLoss *texts;
    int64_t text_count;
    json_t *report;
} Evaluation;

static bool read_task(Evaluation *evaluation, const char *path, Error *error) {
    const Config *config = evaluation->session.config;
    Task *task = &evaluation->tasks[evaluation->task_count++];
    if (!task_read(task, &evaluation->session, path, error))
        return false;
    for (const Task *other = evaluation->tasks; other < task; other++)
        if (strcmp(other->name, task->name) == 0)
            return fail_input(error, "%s: two tasks would be called %s; rename one file", path,
                              task->name);
    if (task->truncated > 0)
        log_notice("%s: %s of %s questions lose the start of their context to seq_length (%s, %s)",
                   path, label_count(task->truncated).text, label_count(task->count).text,
                   label_count(config->model.seq_length).text, config_where(config, "seq_length"));
    return true;
}

static bool open_data(Evaluation *evaluation, Error *error) {
    Config *config = evaluation->session.config;
    const Tokenizer *tokenizer = evaluation->session.tokenizer;
    if (!datasets_check_tokenizer(config, tokenizer, false, error))
        return false;
    Loader *loader = evaluation->loader =
        loader_open_held_out(config, &evaluation->raw, tokenizer_size(tokenizer),
                             &evaluation->session.source.config, error);
    if (!loader)
        return false;
    if (!loader_has(loader, SPLIT_VALID) && !loader_has(loader, SPLIT_TEST) &&
        !config->inference.eval_tasks.count && !config->inference.eval_text.count)
        return fail_input(error, "%s", loader_absence(loader, SPLIT_VALID));
    return true;
}

static bool open_texts(Evaluation *evaluation, Error *error) {
    TextList paths = evaluation->session.config->inference.eval_text;
    evaluation->texts = memory_new(paths.count, sizeof(TextLoss));
    for (int64_t i = 0; i < paths.count; i++)
        if (!text_loss_open(&evaluation->texts[evaluation->text_count++], &evaluation->session,
                            paths.items[i], error))
            return false;
    return true;
}

static bool open_inputs(Evaluation *evaluation, Error *error) {
    const Config *config = evaluation->session.config;
    // The data comes first, since it may lower seq_length.
    if (config_has_held_out_data(config) && !open_data(evaluation, error))
        return false;
    TextList paths = config->inference.eval_tasks;
    evaluation->tasks = memory_new(paths.count, sizeof(Task));
    for (int64_t i = 0; i < paths.count; i++)
        if (!read_task(evaluation, paths.items[i], error))
            return false;
    return open_texts(evaluation, error);
}

static bool measure_split(Evaluation *evaluation, Batch *batch, Split split, Error *error) {
    Session *session = &evaluation->session;
    const TrainingConfig *training = &session->config->training;
    if (!loader_has(evaluation->loader, split)) {
        log_notice("%s", loader_absence(evaluation->loader, split));
        return true;
    }
    int64_t batches = loader_evaluation_batches(evaluation->loader, split);
    log_info("reading %s batch%s (eval_iters) of %s sample%s from the %s split",
             label_count(batches).text, batches == 1 ? "" : "es",
             label_count(training->train_batch_size).text,
             training->train_batch_size == 1 ? "" : "s", split_names[split]);
    EvaluationReport result;
    if (!evaluation_run(&session->engine, &evaluation->preferences, evaluation->loader, batch,
                        split, session_step(session), &result, error))
        return false;
    json_t *object = json_pack("{s:o}", "loss", json_measure(result.loss));
    if (measures_are_empty(&result.measures))
        json_object_set_new(object, "perplexity", json_measure(exp(result.loss)));
    measures_to_json(&result.measures, object);
    json_object_set_new(object, "samples", json_integer(result.samples));
    json_object_set_new(object, "tokens", json_integer(result.tokens));
    json_object_set_new(evaluation->report, result.event, object);
    return true;
}

static bool open_preferences(Evaluation *evaluation, Error *error) {
    Session *session = &evaluation->session;
    int64_t step = session_step(session);
    ReferenceStart from = {&session->source, .continues = true};
    for (Split split = SPLIT_VALID; split < SPLIT_COUNT; split++)
        from.batches[split] =
            evaluation_batches(session->config, evaluation->loader, split, step, step);
    return preferences_open(&evaluation->preferences, &session->engine, evaluation->loader, &from,
                            error);
}

static bool measure_losses(Evaluation *evaluation, Error *error) {
    Session *session = &evaluation->session;
    Batch batch = {0};
    bool ok = session_start(session, (PredictionLimits){{0}}, error) &&
              job_agree(batch_create(&batch, session->config, &session->comm,
                                     tokenizer_eod(session->tokenizer), error),
                        error) &&
              open_preferences(evaluation, error) &&
              measure_split(evaluation, &batch, SPLIT_VALID, error) &&
              measure_split(evaluation, &batch, SPLIT_TEST, error);
    preferences_close(&evaluation->preferences);
    batch_free(&batch, session->backend);
    return ok;
}

static bool score_tasks(Evaluation *evaluation, bool in_detail, Error *error) {
    Task *end = evaluation->tasks + evaluation->task_count;
    int64_t questions = 0, longest = 0;
    for (const Task *task = evaluation->tasks; task < end; task++) {
        questions = max_i64(questions, task->count);
        longest = max_i64(longest, task->longest);
    }
    Predictor *predictor = predictor_open(&evaluation->session, questions, longest, error);
    json_t *results = json_object();
    json_object_set_new(evaluation->report, "results", results);
    bool ok = predictor != NULL;
    for (Task *task = evaluation->tasks; ok && task < end; task++) {
        ok = scoring_run(predictor, &evaluation->session, task, error);
        json_t *metrics = scoring_metrics(task);
        if (in_detail)
            json_object_set_new(metrics, "log_likelihoods", scoring_log_likelihoods(task));
        json_object_set_new(results, task->name, metrics);
    }
    predictor_close(predictor);
    return ok;
}

static bool score_texts(Evaluation *evaluation, Error *error) {
    const TextLoss *end = evaluation->texts + evaluation->text_count;
    int64_t windows = 0, longest = 0;
    for (const TextLoss *text = evaluation->texts; text < end; text++) {
        if (!job_check_alike("text", text->tokens, error))
            return false;
        windows = max_i64(windows, text->windows);
        longest = max_i64(longest, text->longest);
    }
    Predictor *predictor = predictor_open(&evaluation->session, windows, longest, error);
    json_t *results = json_object();
    json_object_set_new(evaluation->report, "texts", results);
    bool ok = predictor != NULL;
    for (const TextLoss *text = evaluation->texts; ok && text < end; text++) {
        json_t *measures = text_loss_measure(text, &evaluation->session, predictor, error);
        ok = measures && (json_object_set_new(results, text->path, measures) == 0 ||
                          fail_input(error, "%s: the name is not UTF-8; rename it", text->path));
    }
    predictor_close(predictor);
    return ok;
}

json_t *evaluate(Config *config, bool in_detail, Error *error) {
    Evaluation evaluation = {.report = json_object()};
    bool ok =
        session_open(&evaluation.session, config, error) &&
        (!config_has_held_out_data(config) ||
         raw_data_open(&evaluation.raw, config, evaluation.session.tokenizer, false, error)) &&
        job_agree(open_inputs(&evaluation, error), error);
    json_object_set_new(evaluation.report, "step", json_integer(session_step(&evaluation.session)));
    ok = ok && (!evaluation.loader || measure_losses(&evaluation, error)) &&
         (!evaluation.text_count || score_texts(&evaluation, error)) &&
         (!evaluation.task_count || score_tasks(&evaluation, in_detail, error));
    for (int64_t i = 0; i < evaluation.task_count; i++)
        task_free(&evaluation.tasks[i]);
    free(evaluation.tasks);
    for (int64_t i = 0; i < evaluation.text_count; i++)
        text_loss_close(&evaluation.texts[i]);
    free(evaluation.texts);
    loader_close(evaluation.loader);
    raw_data_close(&evaluation.raw);
    session_close(&evaluation.session);
    if (!ok)
        json_decref(evaluation.report);
    return ok ? evaluation.report : NULL;
}
