#include "data/loader/position.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/memory.h"
#include "data/loader/blend.h"

static void phase_free(DataPhase *phase) {
    for (int64_t i = 0; i < phase->source_count; i++) {
        free(phase->sources[i].path);
        free(phase->sources[i].label_path);
        for (Companion companion = 0; companion < COMPANION_COUNT; companion++)
            free(phase->sources[i].companions[companion]);
    }
    free(phase->sources);
    free(phase->weights);
}

void position_rewind(DataPosition *position, int64_t step) {
    for (; position->count > 0 && position_last(position)->first_step > step; position->count--)
        phase_free(position_last(position));
}

void position_free(DataPosition *position) {
    position_rewind(position, INT64_MIN);
    free(position->phases);
    *position = (DataPosition){0};
}

static int64_t shorten(uint64_t hash) {
    return (int64_t)(hash >> 12); // few enough bits for any reader of JSON
}

static int64_t hash_lengths(const Dataset *dataset, int64_t documents) {
    Bytes lengths = packing_lengths(dataset, 0, documents);
    return shorten(XXH3_64bits(lengths.data, lengths.size));
}

bool phase_source_fits(const PhaseSource *described, const Source *source) {
    return described->documents <= source->text.document_count &&
           described->lengths_hash == hash_lengths(&source->text, described->documents);
}

static PhaseSource describe_source(const DocumentRange *range) {
    const Source *source = range->source;
    const Dataset *text = &source->text;
    const char *labels = source->cached ? NULL : source->labels.prefix;
    PhaseSource described = {
        .id = -1,
        .path = string_format("%s", source->name),
        .label_path = labels ? string_format("%s", labels) : NULL,
        .documents = text->document_count,
        .lengths_hash = hash_lengths(text, text->document_count),
        .contents_hash = shorten(source_fingerprint(text, 0)),
        .reading = {.rules = range->rules},
    };
    for (Companion companion = 0; companion < COMPANION_COUNT; companion++) {
        const char *path = examples_companion(range->source->examples, companion);
        described.companions[companion] = path ? string_format("%s", path) : NULL;
    }
    return described;
}

static DataPhase describe_phase(const Selection *selection, const TrainingConfig *training,
                                int64_t step) {
    DataPhase phase = {
        .first_step = step,
        .end_step = training->train_iters,
        .batch = ramp_of(training),
        .epochs = training->train_epochs,
        .sources = memory_new((size_t)selection->count, sizeof *phase.sources),
        .weights = memory_new((size_t)selection->count, sizeof *phase.weights),
        .source_count = selection->count,
    };
    for (int64_t i = 0; i < selection->count; i++) {
        phase.sources[i] = describe_source(&selection->ranges[i]);
        phase.weights[i] = selection->weights[i];
    }
    return phase;
}

typedef bool Likeness(const PhaseSource *old, const PhaseSource *new, const Source *source);

static bool has_same_contents(const PhaseSource *old, const PhaseSource *new,
                              const Source *source) {
    (void)source;
    return old->contents_hash == new->contents_hash && old->lengths_hash == new->lengths_hash;
}

static bool has_same_path(const PhaseSource *old, const PhaseSource *new, const Source *source) {
    (void)source;
    return strcmp(old->path, new->path) == 0;
}

static bool was_edited_or_extended(const PhaseSource *old, const PhaseSource *new,
                                   const Source *source) {
    return has_same_path(old, new, source) && phase_source_fits(old, source);
}

// The newest that is alike, of those whose ids have not been given out again.
static const PhaseSource *find_alike(const DataPosition *position, const bool *is_given,
                                     Likeness *is_alike, const PhaseSource *new,
                                     const Source *source) {
    for (int64_t p = position->count - 1; p >= 0; p--)
        for (int64_t i = 0; i < position->phases[p].source_count; i++) {
            const PhaseSource *old = &position->phases[p].sources[i];
            if (!is_given[old->id] && is_alike(old, new, source))
                return old;
        }
    return NULL;
}

static int64_t count_ids(const DataPosition *position) {
    int64_t count = 0;
    for (int64_t p = 0; p < position->count; p++)
        for (int64_t i = 0; i < position->phases[p].source_count; i++)
            count = max_i64(count, position->phases[p].sources[i].id + 1);
    return count;
}

static int64_t count_taken(const DataPosition *position, int64_t id) {
    int64_t taken = 0;
    for (int64_t p = 0; p < position->count; p++)
        for (int64_t i = 0; i < position->phases[p].source_count; i++)
            if (position->phases[p].sources[i].id == id)
                taken += position->phases[p].sources[i].reading.taken;
    return taken;
}

// Gives ids to the sources that earlier phases had. One that is listed twice counts as two.
static void recognize(const DataPosition *position, DataPhase *phase, const Selection *selection,
                      bool *is_given) {
    Likeness *const tests[] = {has_same_contents, was_edited_or_extended};
    for (size_t test = 0; test < COUNT_OF(tests); test++)
        for (int64_t i = 0; i < phase->source_count; i++) {
            PhaseSource *new = &phase->sources[i];
            const PhaseSource *old = new->id < 0 ? find_alike(position, is_given, tests[test], new,
                                                              selection->ranges[i].source)
                                                 : NULL;
            if (old) {
                new->id = old->id;
                is_given[old->id] = true;
            }
        }
}

static void number_newcomers(const DataPosition *position, DataPhase *phase, const bool *is_given) {
    int64_t next_id = count_ids(position);
    for (PhaseSource *new = phase->sources; new < phase->sources + phase->source_count; new ++) {
        if (new->id >= 0)
            continue;
        new->id = next_id++;
        const PhaseSource *old = find_alike(position, is_given, has_same_path, new, NULL);
        if (old)
            log_warning("%s has other documents than it had, so it is read as a new dataset; if "
                        "it holds the same text, up to %s samples will be repeats",
                        new->path, label_count(count_taken(position, old->id)).text);
    }
}

static bool blend_alike(const DataPhase *one, const DataPhase *other) {
    bool alike = one->source_count == other->source_count;
    for (int64_t i = 0; alike && i < one->source_count; i++)
        alike = one->sources[i].id == other->sources[i].id && one->weights[i] == other->weights[i];
    return alike;
}

// An order that is replayed does not depend on how often.
static bool goes_on(const DataPhase *last, const DataPhase *next) {
    bool same_length = next->epochs ? last->period || last->epochs == next->epochs
                                    : !last->epochs && last->end_step == next->end_step;
    bool same = same_length && memcmp(&last->batch, &next->batch, sizeof last->batch) == 0 &&
                blend_alike(last, next);
    for (int64_t i = 0; same && i < last->source_count; i++)
        same = memcmp(&last->sources[i].reading.rules, &next->sources[i].reading.rules,
                      sizeof(PackingRules)) == 0;
    return same;
}

// The same phase, under the paths that its sources now have.
static void renew(DataPhase *last, DataPhase *next) {
    for (int64_t i = 0; i < last->source_count; i++)
        next->sources[i].reading = last->sources[i].reading;
    PhaseSource *sources = last->sources;
    last->sources = next->sources;
    last->epochs = next->epochs;
    next->sources = sources;
    phase_free(next);
}

// How many of the phase's first `samples` come from each source. The caller frees it.
static int64_t *count_by_source(const DataPhase *phase, int64_t samples) {
    int64_t *counts = memory_new((size_t)phase->source_count, sizeof *counts);
    blend_count((FloatList){phase->weights, phase->source_count},
                (Span){phase->blend_start, phase->blend_start + samples}, counts);
    return counts;
}

// Returns how far it has taken its blend. Of an order that was replayed, the last round counts.
static int64_t end_phase(DataPhase *phase, int64_t step) {
    int64_t all = phase_samples(phase, step);
    int64_t samples = phase->period ? (all - 1) % phase->period + 1 : all;
    int64_t *counts = count_by_source(phase, samples);
    for (int64_t i = 0; i < phase->source_count; i++) {
        phase->sources[i].reading.taken = counts[i];
        phase->sources[i].reading.replayed = samples < all;
    }
    free(counts);
    return phase->blend_start + samples;
}

int64_t position_tokens_before(const DataPosition *position, int64_t step) {
    int64_t tokens = 0;
    for (int64_t p = position->count - 1; p >= 0; step = position->phases[p--].first_step)
        tokens +=
            phase_samples(&position->phases[p], step) * phase_seq_length(&position->phases[p]);
    return tokens;
}

// The batches in all the epochs. An epoch that is replayed is a whole number of them.
static bool count_batches(const DataPhase *phase, const Selection *selection, const Config *config,
                          double *batches, Error *error) {
    if (!selection->replays) {
        *batches = 0;
        for (int64_t i = 0; i < selection->count; i++)
            *batches += (double)selection->samples[i];
        *batches /= (double)phase->batch.full;
        return true;
    }
    int64_t samples = selection_epoch_samples(selection), epoch_steps = samples / phase->batch.full;
    *batches = (double)phase->epochs * (double)epoch_steps;
    return epoch_steps > 0 ||
           fail_input(error,
                      "%s: train_epochs needs an epoch of at least one batch, but the training "
                      "data makes %" PRId64 " of its %" PRId64 " samples; lower "
                      "train_batch_size or seq_length, or give train_iters instead",
                      config_where(config, "train_epochs"), samples, phase->batch.full);
}

// What earlier phases have read counts towards the epochs, by tokens.
static bool count_steps(DataPosition *position, const Selection *selection, Config *config,
                        Error *error) {
    DataPhase *phase = position_last(position);
    double batches;
    if (!count_batches(phase, selection, config, &batches, error))
        return false;
    double epoch_steps = batches / (double)phase->epochs;
    double steps_read = (double)position_tokens_before(position, phase->first_step) /
                        (double)(phase->batch.full * phase_seq_length(phase));
    double steps_left = batches - steps_read;
    if (phase->batch.samples)
        steps_left = ramp_steps_for(phase->batch, phase->ramp_start,
                                    round(steps_left * (double)phase->batch.full));
    steps_left = (selection->replays ? trunc : ceil)(steps_left);
    if (steps_left < 0)
        return fail_input(error,
                          "%s: train_epochs is %" PRId64 ", but the run has already read as much "
                          "as %.3g epochs of this data; raise it",
                          config_where(config, "train_epochs"), phase->epochs,
                          steps_read / epoch_steps);
    if (!config_set_epoch_steps(config, (double)phase->first_step + steps_left, error))
        return false;
    phase->end_step = config->training.train_iters;
    phase->period =
        position->count == 1 && selection->replays ? llround(epoch_steps) * phase->batch.full : 0;
    return true;
}

static void plan_readings(DataPosition *position, const Selection *selection,
                          const TrainingConfig *training) {
    DataPhase *phase = position_last(position);
    bool is_first = position->count == 1;
    int64_t *wanted = count_by_source(phase, is_first ? 0 : phase_samples(phase, phase->end_step));
    if (is_first)
        selection_demands(selection, training, SPLIT_TRAIN, wanted);
    for (int64_t i = 0; i < phase->source_count; i++)
        phase->sources[i].reading.wanted = wanted[i];
    free(wanted);
}

static int64_t samples_before(const DataPosition *position, int64_t step) {
    int64_t samples = 0;
    for (int64_t p = position->count - 1; p >= 0; step = position->phases[p--].first_step)
        samples += phase_samples(&position->phases[p], step);
    return samples;
}

static void begin_phase(DataPosition *position, DataPhase phase, const bool *is_given) {
    if (position->count > 0) {
        DataPhase *last = position_last(position);
        int64_t blend_end = end_phase(last, phase.first_step);
        phase.blend_start = blend_alike(last, &phase) ? blend_end : 0;
    }
    phase.ramp_start = phase.batch.samples ? samples_before(position, phase.first_step) : 0;
    number_newcomers(position, &phase, is_given);
    position->phases = memory_resize(position->phases, (size_t)position->count + 1, sizeof phase);
    position->phases[position->count++] = phase;
}

bool position_continue(DataPosition *position, const Selection *selection, Config *config,
                       int64_t step, Error *error) {
    position_rewind(position, step - 1); // a phase that has read nothing leaves no trace
    DataPhase phase = describe_phase(selection, &config->training, step);
    bool *is_given = memory_new((size_t)count_ids(position), sizeof *is_given);
    recognize(position, &phase, selection, is_given);
    bool is_new = position->count == 0 || !goes_on(position_last(position), &phase);
    if (is_new)
        begin_phase(position, phase, is_given);
    else
        renew(position_last(position), &phase);
    free(is_given);
    if (config->training.train_epochs && !count_steps(position, selection, config, error))
        return false;
    if (is_new)
        plan_readings(position, selection, &config->training);
    return true;
}

SourceHistory position_history(const DataPosition *position, int64_t index, Source *source,
                               Reading *readings) {
    SourceHistory history = {.source = source, .readings = readings};
    int64_t id = position_last(position)->sources[index].id;
    for (int64_t p = 0; p < position->count; p++)
        for (int64_t i = 0; i < position->phases[p].source_count; i++)
            if (position->phases[p].sources[i].id == id) {
                readings[history.count++] = position->phases[p].sources[i].reading;
                history.began_the_run |= p == 0 && readings->rules.method != PACKING_BEST_FIT;
                break;
            }
    return history;
}
