#include "infer/scoring.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "infer/sampling.h"

enum {
    PROGRESS_SECONDS = 30
};

// A job is a question, and it asks for its choices one after another.
typedef struct {
    Task *task;
    int64_t vocabulary;
    int64_t *asked; // by question: how many choices have been
    int64_t done;
    double reported_at;
} Scoring;

static bool request(void *context, int64_t job, Request *next) {
    Scoring *scoring = context;
    const Task *task = scoring->task;
    if (scoring->asked[job] < task->questions[job].count) {
        const Candidate *choice = &task->questions[job].choices[scoring->asked[job]++];
        int64_t count = (int64_t)choice->tokens.count - 1;
        *next = (Request){choice->tokens.ids, count, count - choice->scored};
        return true;
    }
    scoring->done++;
    if (clock_seconds() > scoring->reported_at + PROGRESS_SECONDS) {
        log_info("%s | %s of %s questions", task->name, label_count(scoring->done).text,
                 label_count(task->count).text);
        scoring->reported_at = clock_seconds();
    }
    return false;
}

static Candidate *current(const Scoring *scoring, int64_t job) {
    return &scoring->task->questions[job].choices[scoring->asked[job] - 1];
}

static Verdict judge(const void *context, int64_t job, int64_t position, const float *logits) {
    const Scoring *scoring = context;
    int32_t next = current(scoring, job)->tokens.ids[position + 1];
    return (Verdict){sampling_likeliest(logits, scoring->vocabulary),
                     sampling_log_probability(logits, scoring->vocabulary, next)};
}

static bool add_up(void *context, int64_t job, int64_t position, Verdict verdict,
                   const float *logits, Error *error) {
    (void)logits, (void)error;
    Candidate *choice = current(context, job);
    choice->log_likelihood += verdict.log_probability;
    choice->has_surprise |= verdict.id != choice->tokens.ids[position + 1];
    return true;
}

bool scoring_run(Predictor *predictor, const Session *session, Task *task, Error *error) {
    Scoring scoring = {.task = task,
                       .vocabulary = session->config->model.padded_vocab_size,
                       .asked = memory_new(task->count, sizeof(int64_t)),
                       .reported_at = clock_seconds()};
    bool ok = predictor_run(predictor,
                            &(Jobs){.count = task->count,
                                    .request = request,
                                    .judge = judge,
                                    .accept = add_up,
                                    .context = &scoring},
                            error);
    free(scoring.asked);
    return ok;
}

static double score_of(const Candidate *choice, bool by_length) {
    return choice->log_likelihood / (by_length ? (double)choice->characters : 1);
}

static bool is_right(const Task *task, const Question *question, bool by_length) {
    if (task->is_last_word)
        return !question->choices->has_surprise;
    int64_t best = 0;
    for (int64_t i = 1; i < question->count; i++)
        if (score_of(&question->choices[i], by_length) >
            score_of(&question->choices[best], by_length))
            best = i;
    return best == question->answer;
}

static void add_accuracy(json_t *metrics, const Task *task, bool by_length) {
    double right = 0;
    for (int64_t i = 0; i < task->count; i++)
        right += is_right(task, &task->questions[i], by_length);
    double mean = right / task->count;
    json_object_set_new(metrics, by_length ? "acc_norm" : "acc", json_real(mean));
    json_object_set_new(metrics, by_length ? "acc_norm_stderr" : "acc_stderr",
                        json_measure(sqrt(mean * (1 - mean) / (task->count - 1))));
}

json_t *scoring_metrics(const Task *task) {
    json_t *metrics = json_pack("{s:I}", "questions", (json_int_t)task->count);
    add_accuracy(metrics, task, false);
    if (!task->is_last_word) {
        add_accuracy(metrics, task, true);
        return metrics;
    }
    double total = 0;
    for (int64_t i = 0; i < task->count; i++)
        total += task->questions[i].choices->log_likelihood;
    json_object_set_new(metrics, "perplexity", json_measure(exp(-total / task->count)));
    return metrics;
}

json_t *scoring_log_likelihoods(const Task *task) {
    json_t *all = json_array();
    for (const Question *question = task->questions; question < task->questions + task->count;
         question++) {
        json_t *own = json_array();
        for (int64_t i = 0; i < question->count; i++)
            json_array_append_new(own, json_measure(question->choices[i].log_likelihood));
        json_array_append_new(all, own);
    }
    return all;
}
