// Every rank runs this loop. A failure that only some can see goes through job_agree, so that all
// stop at the same place; only a device's failure, which may leave the others waiting, does not.
#include "train/train.h"

#include <inttypes.h>
#include <math.h>

#include "backend/timings.h"
#include "base/clock.h"
#include "base/log.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/save_schedule.h"
#include "comm/job.h"
#include "train/evaluation.h"
#include "train/learning_rate.h"
#include "train/replicas.h"
#include "train/run.h"
#include "train/state.h"
#include "train/stop_signal.h"

// Reading ahead is only an attempt: if it fails, the step that needs the batch will say so.
static void prefetch(Run *run, int64_t step) {
    Error ignored;
    if (step < run->config->training.train_iters)
        batch_read(&run->batches[step % 2], run->loader, SPLIT_TRAIN, step, &ignored);
}

static bool take_step(Run *run, StepReport *report, Error *error) {
    const Config *config = run->config;
    Counters *counters = &run->counters;
    Batch *batch = &run->batches[counters->step % 2];
    watch_begin_step(&run->watch, counters->step + 1);
    double started = clock_seconds();
    Consumed consumed;
    timings_enter(run->backend, PHASE_DATA);
    if (!batch_read_together(batch, run->loader, &run->comm, SPLIT_TRAIN, counters->step, &consumed,
                             error))
        return false;
    timings_leave(run->backend);

    double rate = learning_rate_at(&config->schedule, config->optimizer.lr, counters->updates);
    double scale = loss_scale_factor(&counters->loss_scale), counted = max_i64(consumed.tokens, 1);
    StepSettings settings = {
        optimizer_step(&config->optimizer, rate, counters->moment_updates + 1, scale),
        scale / counted};
    BatchSums sums;
    engine_submit(&run->engine, batch, &settings);
    timings_enter(run->backend, PHASE_DATA);
    prefetch(run, counters->step + 1);
    timings_leave(run->backend);
    if (!engine_wait(&run->engine, &sums, error))
        return false;

    *report = (StepReport){
        .step = counters->step + 1,
        .loss = sums.loss_sum / counted,
        .learning_rate = rate,
        .gradient_norm = sqrt(sums.gradient_squares) / scale,
        .tokens_per_second = consumed.samples * batch->length / (clock_seconds() - started),
        .loss_scale = counters->loss_scale.scale,
        .skipped = !isfinite(sums.gradient_squares),
    };
    return true;
}

static bool evaluate(Run *run, Split split, Error *error) {
    if (run->config->training.eval_iters == 0 || !loader_has(run->loader, split))
        return true;
    int64_t step = run->counters.step;
    Batch *batch = &run->batches[(step + 1) % 2]; // the other is prefetched
    EvaluationReport report;
    if (!evaluation_run(&run->engine, run->loader, batch, split, step, &report, error))
        return false;
    watch_evaluation(&run->watch, &report);
    return true;
}

static bool prune(const CheckpointConfig *keys, int64_t step, Error *error) {
    return save_folder_prune(keys->save, step, keys->keep_last_n_checkpoints,
                             keys->extra_save_iters.items, keys->extra_save_iters.count, error);
}

static bool save(Run *run, Error *error) {
    const CheckpointConfig *keys = &run->config->checkpoint;
    int64_t step = run->counters.step;
    if (!keys->save || run->saved_step == step)
        return true;
    RunRecord record = {step, config_to_json(run->config), run->tokenizer,
                        counters_to_json(&run->counters)};
    bool ok = job_agree(watch_sync(&run->watch, error), error) &&
              replicas_compare(&run->engine, error) &&
              state_save(&run->engine, keys->save, &record, error) &&
              job_agree(job()->rank > 0 || prune(keys, step, error), error);
    json_decref(record.config);
    json_decref(record.trainer);
    if (ok) {
        run->saved_step = step;
        log_info("saved %s/global_step%" PRId64, keys->save, step);
    }
    return ok;
}

static bool save_if_scheduled(Run *run, Error *error) {
    return !save_is_scheduled(&run->config->checkpoint, run->counters.step) || save(run, error);
}

// Validation comes before the save, so that a checkpoint's step has nothing left to do.
static bool advance(Run *run, Error *error) {
    StepReport report;
    if (!take_step(run, &report, error))
        return false;
    watch_end_step(&run->watch, &report);
    if (!job_agree(counters_advance(&run->counters, &run->config->precision, report.skipped, error),
                   error))
        return false;
    int64_t interval = run->config->training.eval_interval;
    if (report.step % interval == 0 && !evaluate(run, SPLIT_VALID, error))
        return false;
    return save_if_scheduled(run, error);
}

static bool finish(Run *run, Error *error) {
    int64_t step = run->counters.step, interval = run->config->training.eval_interval;
    return save(run, error) && (step % interval == 0 || evaluate(run, SPLIT_VALID, error)) &&
           evaluate(run, SPLIT_TEST, error) && job_agree(watch_sync(&run->watch, error), error);
}

static bool any_rank_was_signalled(void) {
    int64_t count = stop_signal_received();
    job_sum(&count, 1);
    return count > 0;
}

static bool stop_early(Run *run, bool signalled, Error *error) {
    if (!save(run, error))
        return false;
    if (!signalled) {
        log_info("stopping at step %" PRId64 ", as exit_interval asks", run->counters.step);
        return true;
    }
    error_set(error, ERROR_STOPPED,
              "stopped by a signal at step %" PRId64 "; the same command resumes the run",
              run->counters.step);
    return job_agree(false, error);
}

static bool run_steps(Run *run, Error *error) {
    const TrainingConfig *training = &run->config->training;
    if (!save_if_scheduled(run, error))
        return false;
    while (run->counters.step < training->train_iters) {
        if (!advance(run, error))
            return false;
        int64_t step = run->counters.step;
        bool exit_due = training->exit_interval > 0 && step % training->exit_interval == 0;
        bool signalled = any_rank_was_signalled();
        if (step < training->train_iters && (exit_due || signalled))
            return stop_early(run, signalled, error);
    }
    return finish(run, error);
}

bool train(Config *config, Error *error) {
    if (!config->checkpoint.save)
        stop_signal_make_fatal();
    Run run;
    bool ok = run_open(&run, config, error) && run_steps(&run, error);
    run_close(&run);
    return ok;
}
