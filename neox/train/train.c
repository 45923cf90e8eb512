// Every rank runs this loop. A failure that only some can see goes through job_agree, so that all
// stop at the same place; only a device's failure, which may leave the others waiting, does not.
#include "train/train.h"

#include <inttypes.h>
#include <math.h>

#include "backend/timings.h"
#include "base/clock.h"
#include "base/log.h"
#include "checkpoint/export/model_card.h"
#include "checkpoint/lineage.h"
#include "comm/job.h"
#include "comm/watchdog.h"
#include "engine/evaluation.h"
#include "train/data_start.h"
#include "train/learning_rate.h"
#include "train/mup/base_shapes.h"
#include "train/mup/coord_check.h"
#include "train/run.h"
#include "train/stop_request.h"

// Reading ahead is only an attempt: if it fails, the step that needs the batch will say so.
static void prefetch(Run *run, int64_t step) {
    Error ignored;
    if (step < run->config->training.train_iters)
        batch_read(&run->batches[step % 2], run->loader, SPLIT_TRAIN, step, &ignored);
}

static bool is_listed(TextList skips, int64_t step) {
    for (int64_t i = 0, first, last; i < skips.count; i++)
        if (config_step_range(skips.items[i], &first, &last) && step >= first && step <= last)
            return true;
    return false;
}

// Unless it is `learning`, the step only measures its batch's loss.
static bool take_step(Run *run, bool learning, StepReport *report, Error *error) {
    const Config *config = run->config;
    Counters *counters = &run->counters;
    Batch *batch = &run->batches[counters->step % 2];
    monitor_begin_step(&run->monitor, counters->step + 1);
    double started = clock_seconds();
    Consumed consumed;
    timings_enter(run->backend, PHASE_DATA);
    if (!batch_read_and_count(batch, run->loader, &run->comm, SPLIT_TRAIN, counters->step,
                              &consumed, error))
        return false;
    if (config->training.has_curriculum)
        batch_trim(batch, engine_pass_length(&run->engine, batch->cut));
    timings_leave(run->backend);
    if (!preferences_prepare(&run->preferences, batch, error))
        return false;

    double rate = learning_rate_at(&config->schedule, config->optimizer.lr, counters->updates);
    double scale = loss_scale_factor(&counters->loss_scale),
           counted = engine_loss_count(&run->engine, consumed);
    StepSettings settings = {
        optimizer_step(&config->optimizer, rate, counters->moment_updates + 1, scale),
        scale / counted};
    BatchSums sums;
    engine_submit(&run->engine, batch, learning ? &settings : NULL);
    timings_enter(run->backend, PHASE_DATA);
    prefetch(run, counters->step + 1);
    timings_leave(run->backend);
    if (!engine_wait(&run->engine, &sums, error))
        return false;

    int64_t tokens = consumed.samples * batch->sides * min_i64(batch->length, batch->cut);
    *report = (StepReport){
        .step = counters->step + 1,
        .loss = sums.loss_sum / counted + run->engine.balance.loss,
        .learning_rate = rate,
        .gradient_norm = learning ? sqrt(sums.gradient_squares) / scale : NAN,
        .tokens_per_second = tokens / (clock_seconds() - started),
        .loss_scale = counters->loss_scale.scale,
        .skipped = !learning || !isfinite(sums.gradient_squares),
        .is_listed = !learning,
        .tokens = tokens,
        .batch_size = config->training.rampup_batch_size.count ? consumed.samples : 0,
        .curriculum_seqlen = config->training.has_curriculum ? batch->cut : 0,
    };
    preferences_measure(&run->preferences, batch, &report->measures);
    return true;
}

static bool evaluate(Run *run, Split split, Error *error) {
    if (run->config->training.eval_iters == 0 || !loader_has(run->loader, split))
        return true;
    int64_t step = run->counters.step;
    Batch *batch = &run->batches[(step + 1) % 2]; // the other is prefetched
    EvaluationReport report;
    if (!evaluation_run(&run->engine, &run->preferences, run->loader, batch, split, step, &report,
                        error))
        return false;
    monitor_evaluation(&run->monitor, &report);
    return true;
}

static bool save(Run *run, bool is_last, Error *error) {
    if (!run->config->checkpoint.save)
        return true;
    RunRecord record = {.step = run->counters.step,
                        .config = config_to_json(run->config),
                        .tokenizer = run->tokenizer,
                        .trainer = counters_to_json(&run->counters)};
    data_start_record(record.trainer, run->loader);
    reference_record(&run->preferences.reference, record.trainer);
    monitor_record(&run->monitor, record.trainer);
    model_card_record_base(record.trainer, run->tuned_from);
    monitor_note_checkpoint(&run->monitor, record.step, lineage_id(&record));
    if (!monitor_sync(&run->monitor, error))
        log_warning("%s", error->message); // the weights matter more than the records
    bool ok = (is_last ? saver_save_last : saver_begin)(&run->saver, &record, error);
    json_decref(record.config);
    json_decref(record.trainer);
    return ok;
}

static bool count_step(Run *run, const StepReport *report, bool learning, Error *error) {
    if (learning && run->counters.tokens != TOKENS_UNKNOWN)
        run->counters.tokens += report->tokens;
    if (!learning) {
        run->counters.step++;
        return true;
    }
    // In fp16 that is how the loss scale finds its level.
    if (report->skipped && report->loss_scale == 0 && run->counters.skipped_in_a_row == 0)
        log_warning("step %" PRId64 " is skipped, since its gradient is not finite", report->step);
    saver_note_loss(&run->saver, report->loss);
    return counters_advance(&run->counters, &run->config->precision, report->skipped, error);
}

static bool validate_if_owed(Run *run, Error *error) {
    if (run->counters.owes_validation && !evaluate(run, SPLIT_VALID, error))
        return false;
    run->counters.owes_validation = false;
    return true;
}

// Validation comes before a scheduled save, so that its step has nothing left to do.
static bool advance(Run *run, Error *error) {
    const TrainingConfig *training = &run->config->training;
    int64_t step = run->counters.step + 1;
    bool learning = !is_listed(training->skip_iters, step);
    watchdog_note_step(step);
    StepReport report;
    if (!take_step(run, learning, &report, error))
        return false;
    monitor_end_step(&run->monitor, &report);
    run->counters.owes_validation = step % training->eval_interval == 0;
    return job_agree(count_step(run, &report, learning, error), error) &&
           validate_if_owed(run, error);
}

static bool finish(Run *run, Error *error) {
    int64_t step = run->counters.step, interval = run->config->training.eval_interval;
    return save(run, true, error) && (step % interval == 0 || evaluate(run, SPLIT_VALID, error)) &&
           evaluate(run, SPLIT_TEST, error) && job_agree(monitor_sync(&run->monitor, error), error);
}

// Collective: fails with ERROR_STOPPED if any rank has been asked to stop, or would end a step of
// that length too late.
static bool may_go_on(const Run *run, double step_seconds, Error *error) {
    double limit = 60 * run->config->training.exit_duration_in_mins;
    if (!stop_request_agree(limit > 0 && clock_seconds() - run->opened_at + step_seconds > limit))
        return true;
    error_set(error, ERROR_STOPPED, "the run was asked to stop");
    return false;
}

static bool run_steps(Run *run, Error *error) {
    const TrainingConfig *training = &run->config->training;
    if (run->config->checkpoint.save)
        run->engine.executor.asks_to_stop = stop_request_is_made;
    if (!validate_if_owed(run, error))
        return false;
    while (run->counters.step < training->train_iters) {
        double started = clock_seconds();
        if ((saver_poll(&run->saver, run->counters.step) && !save(run, false, error)) ||
            !advance(run, error))
            return false;
        int64_t step = run->counters.step;
        if (step == training->train_iters)
            break;
        if (!may_go_on(run, clock_seconds() - started, error))
            return false;
        if (training->exit_interval > 0 && step % training->exit_interval == 0) {
            log_info("stopping at step %" PRId64 ", as exit_interval asks", step);
            return save(run, true, error);
        }
    }
    return finish(run, error);
}

// The same command would then get no further.
static void warn_if_time_allows_no_step(const Run *run) {
    double limit = 60 * run->config->training.exit_duration_in_mins;
    if (limit > 0 && clock_seconds() - run->opened_at > limit && !run->monitor.progress.first_step)
        log_warning("exit_duration_in_mins ran out before the run took a step; raise it");
}

// A stop, or data that cannot be read, is known to every rank and leaves the last step's state
// whole. So that is saved. Always false.
static bool save_what_is_done(Run *run, Error *error) {
    if (!run->config->checkpoint.save || error->kind == ERROR_RUN)
        return false;
    job_carry_on();
    Error cause = *error;
    const char *request = cause.kind == ERROR_STOPPED ? stop_request_agree(false) : NULL;
    int64_t step = run->counters.step;
    warn_if_time_allows_no_step(run);
    if (!save(run, true, error))
        return cause.kind == ERROR_INPUT && fail_within(error, "%s. Then", cause.message);
    if (cause.kind == ERROR_INPUT)
        error_set(error, ERROR_INPUT,
                  "%s. The run has not trained on that, and is saved at step %" PRId64,
                  cause.message, step);
    else
        error_set(error, ERROR_STOPPED,
                  "stopped %s at step %" PRId64 "; the same command resumes the run", request,
                  step);
    return job_agree(false, error);
}

// A limit of next to nothing still leaves time for a step.
static bool arrange_stopping(const Config *config, Error *error) {
    const double least_seconds = 3, limit = 60 * config->training.exit_duration_in_mins;
    if (!config->checkpoint.save)
        stop_request_make_fatal();
    return job_agree(limit == 0 || stop_request_schedule(fmax(limit, least_seconds), error), error);
}

bool train(Config *config, Error *error) {
    if (config->training.save_base_shapes)
        return base_shapes_save(config, error);
    if (config->training.coord_check) {
        stop_request_make_fatal();
        return coord_check_run(config, error);
    }
    if (!arrange_stopping(config, error))
        return false;
    Run run;
    bool ok =
        run_open(&run, config, error) && (run_steps(&run, error) || save_what_is_done(&run, error));
    run_close(&run);
    return ok;
}
