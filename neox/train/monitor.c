#include "train/monitor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/version.h"
#include "comm/job.h"
#include "engine/state.h"
#include "engine/utilization.h"
#include "model/flops.h"
#include "report/record_set.h"
#include "report/tensorboard.h"
#include "train/step_details.h"

#define WANDB_TIMEOUT 120 // seconds

static json_t *describe_run(const Monitor *monitor) {
    const Engine *engine = monitor->engine;
    return json_pack(
        "{ss ss ss si sI sI sf sf so}", "version", NEOX_VERSION, "device",
        engine->backend->description, "precision", dtype_name(engine->model.settings.precision),
        "ranks", job()->size, "parameters", (json_int_t)engine->table.elements, "tokens_per_step",
        (json_int_t)monitor->progress.tokens_per_step, "flops_per_token", monitor->flops_per_token,
        "peak_flops_per_rank", utilization_peak(engine), "config", config_to_json(engine->config));
}

// Before any work is done, a folder that cannot be written is a mistake in the config.
static bool blame_key(const Config *config, const char *key, Error *error) {
    return fail_input(error, "%s: %s: %s", config_where(config, key), key, error->message);
}

static bool open_files(Monitor *monitor, const Loader *loader, Resumption from, Error *error) {
    const Config *config = monitor->engine->config;
    const char *log_dir = config->logging.log_dir, *events_dir = config->logging.tensorboard_dir;
    if (log_dir && !record_set_check_folder(log_dir, error)) // before any record is touched
        return blame_key(config, "log_dir", error);
    if (events_dir && !(record_set_check_folder(events_dir, error) &&
                        tensorboard_open(&monitor->events, events_dir, from, error)))
        return blame_key(config, "tensorboard_dir", error);
    json_t *description = describe_run(monitor);
    json_object_set_new(description, "step_sizes", loader_step_sizes(loader));
    bool ok = !log_dir || metrics_open(&monitor->metrics, log_dir, from, description, error) ||
              blame_key(config, "log_dir", error);
    json_decref(description);
    return ok;
}

static Span steps_to_trace(const Config *config, int64_t done) {
    const LoggingConfig *keys = &config->logging;
    if (!keys->profile)
        return (Span){0};
    Span asked = {keys->profile_step_start, keys->profile_step_stop + 1};
    Span left = {done + 1, config->training.train_iters + 1};
    Span traced = span_overlap(asked, left);
    if (span_length(traced) == 0)
        log_notice("%s: profile has no effect: steps %" PRId64 " to %" PRId64
                   " are not among those left; set profile_step_start and profile_step_stop",
                   config_where(config, "profile"), asked.begin, asked.end - 1);
    return traced;
}

static bool measure_frozen_weights(const Engine *engine, Error *error) {
    ModelState *state = state_to_save(engine, false);
    bool ok = norms_measure_frozen(&engine->norms, state, error);
    state_release(state);
    return ok;
}

bool monitor_open(Monitor *monitor, const Engine *engine, const Loader *loader, Resumption from,
                  Error *error) {
    const Config *config = engine->config;
    double flops_per_token = model_flops_per_token(&config->model);
    *monitor = (Monitor){
        .engine = engine,
        .progress = {.interval = config->logging.log_interval,
                     .last_step = config->training.train_iters,
                     .tokens_per_step = config->training.train_batch_size *
                                        model_sample_sequences(&config->model) *
                                        config->model.seq_length,
                     .batch_size = config->training.train_batch_size,
                     .peak_tokens_per_second =
                         job()->size * utilization_peak(engine) / flops_per_token},
        .noise_scale = {config->logging.gradient_noise_scale_n_batches},
        .step = from.step,
        .saved_step = from.step,
        .flops_per_token = flops_per_token,
        .timings = timings_create(engine->backend),
        .traced = steps_to_trace(config, from.step),
    };
    return measure_frozen_weights(engine, error) &&
           (job()->rank > 0 || open_files(monitor, loader, from, error));
}

// At the end the other ranks wait for this one, and must not time out.
static void open_wandb(Monitor *monitor) {
    const Config *config = monitor->engine->config;
    const LoggingConfig *keys = &config->logging;
    if (!monitor->wandb_id)
        monitor->wandb_id = wandb_new_id();
    json_t *opening =
        json_pack("{ss? ss? ss? ss? ss? ss? ss? sI so}", "id", monitor->wandb_id, "project",
                  keys->wandb_project, "team", keys->wandb_team, "group", keys->wandb_group, "name",
                  keys->wandb_run_name, "host", keys->wandb_host, "folder", keys->log_dir,
                  "steps_done", (json_int_t)monitor->step, "config", config_to_json(config));
    wandb_open(&monitor->wandb, opening,
               fmin(WANDB_TIMEOUT, config->parallel.distributed_timeout / 2));
}

void monitor_start(Monitor *monitor, const json_t *trainer, bool is_branch) {
    const json_t *means = json_object_get(trainer, "noise_scale");
    monitor->noise_scale.signal = json_number_value(json_object_get(means, "signal"));
    monitor->noise_scale.noise = json_number_value(json_object_get(means, "noise"));
    if (job()->rank > 0)
        return;
    const char *id = json_string_value(json_object_get(trainer, "wandb_id"));
    if (id && !is_branch)
        monitor->wandb_id = string_format("%s", id);
    if (monitor->engine->config->logging.use_wandb)
        open_wandb(monitor);
}

void monitor_record(const Monitor *monitor, json_t *trainer) {
    if (monitor->engine->config->logging.log_gradient_noise_scale)
        json_object_set_new(trainer, "noise_scale",
                            json_pack("{so so}", "signal",
                                      json_measure(monitor->noise_scale.signal), "noise",
                                      json_measure(monitor->noise_scale.noise)));
    if (monitor->wandb_id)
        json_object_set_new(trainer, "wandb_id", json_string(monitor->wandb_id));
}

// A run that is neither complete nor saved has failed.
static bool has_failed(const Monitor *monitor) {
    return monitor->step > monitor->saved_step && monitor->step < monitor->progress.last_step;
}

void monitor_close(Monitor *monitor) {
    log_clear_status();
    trace_finish(&monitor->trace);
    if (monitor->timings)
        timings_log_operations(monitor->timings);
    timings_free(monitor->timings);
    metrics_close(&monitor->metrics);
    journal_close(&monitor->events);
    wandb_close(&monitor->wandb, has_failed(monitor));
    free(monitor->wandb_id);
    *monitor = (Monitor){0};
}

static void begin_trace(Monitor *monitor) {
    const LoggingConfig *keys = &monitor->engine->config->logging;
    const Group *groups = monitor->engine->comm->groups;
    char *path = string_format("%s/trace.%" PRId64 "-%" PRId64 ".json",
                               keys->log_dir ? keys->log_dir : keys->tensorboard_dir,
                               monitor->traced.begin, monitor->traced.end - 1);
    char *name = string_format("rank %d (stage %d, data %d, tensor %d)", job()->rank,
                               groups[GROUP_PIPELINE].rank, groups[GROUP_DATA].rank,
                               groups[GROUP_TENSOR].rank);
    trace_begin(&monitor->trace, path, name);
    free(path);
    free(name);
}

static bool is_traced(const Monitor *monitor, int64_t step) {
    return step >= monitor->traced.begin && step < monitor->traced.end;
}

// Only the steps that get a line, so that a config that always asks for it costs a GPU little.
static bool is_broken_down(const Monitor *monitor, int64_t step) {
    return monitor->engine->config->logging.wall_clock_breakdown &&
           progress_is_due(&monitor->progress, step);
}

void monitor_begin_step(Monitor *monitor, int64_t step) {
    if (is_traced(monitor, step) && step == monitor->traced.begin)
        begin_trace(monitor);
    // The table leaves out the first step, which is slow to start.
    bool is_tabled =
        monitor->engine->config->logging.time_operations && monitor->progress.first_step;
    timings_start(monitor->timings, is_broken_down(monitor, step) * TIME_PHASES +
                                        is_tabled * TIME_OPERATIONS +
                                        is_traced(monitor, step) * TIME_SPANS);
    monitor->began = clock_seconds();
}

// A point of a live curve, at the latest step.
static void plot(Monitor *monitor, const char *group, const char *name, double value) {
    tensorboard_write(&monitor->events, monitor->step, group, name, value);
    wandb_add(&monitor->wandb, group, name, value);
}

// Collective. The mean over the ranks.
static void report_breakdown(Monitor *monitor, const Timed *timed, double seconds) {
    int64_t nanoseconds[PHASE_COUNT + 1];
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        nanoseconds[phase] = llround(1e9 * timed->seconds[phase]);
        seconds -= timed->seconds[phase];
    }
    nanoseconds[PHASE_COUNT] = llround(1e9 * seconds);
    job_sum(nanoseconds, COUNT_OF(nanoseconds));
    Text line = {0};
    for (Phase phase = 0; phase <= PHASE_COUNT; phase++) {
        const char *name = phase < PHASE_COUNT ? phase_name(phase) : "other";
        double mean = 1e-9 * nanoseconds[phase] / job()->size;
        text_printf(&line, " | %s %.2f", name, 1e3 * mean);
        plot(monitor, "timers", name, mean);
    }
    log_info("  time (ms)%s", line.data);
    text_free(&line);
}

static void plot_measures(Monitor *monitor, const char *group, const Measures *measures) {
    for (Measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (measures_have(measures, measure))
            plot(monitor, group, measure_names[measure], measures_mean(measures, measure));
}

static void plot_step(Monitor *monitor, const StepReport *report) {
    plot(monitor, "train", "lm_loss", report->loss);
    plot(monitor, "train", "learning_rate", report->learning_rate);
    plot(monitor, "train", "grad_norm", report->gradient_norm);
    plot_measures(monitor, "train", &report->measures);
    if (report->loss_scale > 0)
        plot(monitor, "train", "loss_scale", report->loss_scale);
    if (report->batch_size > 0)
        plot(monitor, "train", "batch_size", report->batch_size);
    if (report->curriculum_seqlen > 0)
        plot(monitor, "train", "curriculum_seqlen", report->curriculum_seqlen);
}

// A curve for every expert would be too many. These are multiples of an even share.
static void plot_loads(Monitor *monitor, const char *layer, const json_t *loads) {
    double least = INFINITY, most = 0, even = 0;
    for (size_t expert = 0; expert < json_array_size(loads); expert++) {
        double load = json_number_value(json_array_get(loads, expert));
        least = fmin(least, load);
        most = fmax(most, load);
        even += load / json_array_size(loads);
    }
    plot(monitor, "expert_load_min", layer, least / even);
    plot(monitor, "expert_load_max", layer, most / even);
}

static double number_or_nan(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void plot_details(Monitor *monitor, json_t *details) {
    const char *key, *name;
    json_t *member, *value;
    json_object_foreach(details, key, member) {
        if (!json_is_object(member))
            plot(monitor, "train", key, number_or_nan(member));
        json_object_foreach(member, name, value) {
            if (json_is_array(value))
                plot_loads(monitor, name, value);
            else
                plot(monitor, key, name, number_or_nan(value));
        }
    }
}

static void plot_speed(Monitor *monitor, Speed speed) {
    double peak = monitor->progress.peak_tokens_per_second;
    plot(monitor, "runtime", "samples_per_sec", speed.samples);
    plot(monitor, "runtime", "tokens_per_sec", speed.tokens);
    plot(monitor, "runtime", "steps_per_sec", speed.steps);
    plot(monitor, "runtime", "iteration_time", 1 / speed.steps);
    plot(monitor, "runtime", "flops_per_sec_per_gpu",
         speed.tokens * monitor->flops_per_token / job()->size);
    if (peak > 0)
        plot(monitor, "runtime", "model_flops_utilization", 100 * speed.tokens / peak);
}

static void record_step(Monitor *monitor, const StepReport *report) {
    double noise_scale = step_details_noise_scale(&monitor->noise_scale, monitor->engine, report);
    if (job()->rank > 0)
        return;
    json_t *details = step_details_to_json(monitor->engine, report, noise_scale);
    metrics_write_step(&monitor->metrics, report, details);
    plot_step(monitor, report);
    plot_details(monitor, details);
    json_decref(details);
}

void monitor_end_step(Monitor *monitor, const StepReport *report) {
    int64_t step = monitor->step = report->step;
    double seconds = clock_seconds() - monitor->began;
    Timed timed = timings_read(monitor->timings);
    if (is_traced(monitor, step))
        trace_add_step(&monitor->trace, step, monitor->began, &timed);

    record_step(monitor, report);
    Speed speed = progress_step(&monitor->progress, report);
    if (speed.tokens > 0)
        plot_speed(monitor, speed);
    if (is_broken_down(monitor, step))
        report_breakdown(monitor, &timed, seconds);
    wandb_send(&monitor->wandb, step);

    if (step + 1 == monitor->traced.end)
        trace_finish(&monitor->trace);
    timings_start(monitor->timings, 0);
}

void monitor_evaluation(Monitor *monitor, const EvaluationReport *report) {
    progress_evaluation(report);
    metrics_write_evaluation(&monitor->metrics, report);
    plot(monitor, report->event, "lm_loss", report->loss);
    plot_measures(monitor, report->event, &report->measures);
    if (measures_are_empty(&report->measures))
        plot(monitor, report->event, "lm_loss_ppl", exp(report->loss));
    wandb_send(&monitor->wandb, monitor->step);
}

void monitor_note_checkpoint(Monitor *monitor, int64_t step, uint64_t checkpoint) {
    monitor->saved_step = step;
    metrics_note_checkpoint(&monitor->metrics, step, checkpoint);
    tensorboard_note_checkpoint(&monitor->events, step, checkpoint);
}

bool monitor_sync(Monitor *monitor, Error *error) {
    return metrics_sync(&monitor->metrics, error) && journal_sync(&monitor->events, error);
}
