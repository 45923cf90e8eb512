#include "data/loader/position_json.h"

#include <stddef.h>

#include "base/memory.h"
#include "data/loader/shuffle.h"

#define MAX_COUNT (INT64_C(1) << 56) // as for the products of a config's sizes

// An int64_t of a struct.
typedef struct {
    const char *name;
    size_t offset;
    int64_t minimum, maximum;
} Field;

// clang-format off
static const Field phase_fields[] = {
    {"first_step",  offsetof(DataPhase, first_step),  0, MAX_COUNT},
    {"end_step",    offsetof(DataPhase, end_step),    0, MAX_COUNT},
    {"batch_size",  offsetof(DataPhase, batch.full),  1, MAX_COUNT},
    {"epochs",      offsetof(DataPhase, epochs),      0, MAX_COUNT},
    {"period",      offsetof(DataPhase, period),      0, MAX_COUNT},
    {"blend_start", offsetof(DataPhase, blend_start), 0, MAX_COUNT},
    {0},
};

static const Field ramp_fields[] = {
    {"first",     offsetof(DataPhase, batch.first),     1, MAX_COUNT},
    {"increment", offsetof(DataPhase, batch.increment), 1, MAX_COUNT},
    {"samples",   offsetof(DataPhase, batch.samples),   1, MAX_COUNT},
    {"start",     offsetof(DataPhase, ramp_start),      0, MAX_COUNT},
    {0},
};

static const Field source_fields[] = {
    {"id",             offsetof(PhaseSource, id),                          0, MAX_COUNT},
    {"documents",      offsetof(PhaseSource, documents),                   1, INT32_MAX},
    {"lengths_hash",   offsetof(PhaseSource, lengths_hash),                0, MAX_COUNT},
    {"contents_hash",  offsetof(PhaseSource, contents_hash),               0, MAX_COUNT},
    {"first_document", offsetof(PhaseSource, reading.rules.first),         0, INT32_MAX},
    {"end_document",   offsetof(PhaseSource, reading.rules.end),           1, INT32_MAX},
    {"pack_impl",      offsetof(PhaseSource, reading.rules.method),        0, PACKING_BEST_FIT},
    {"allow_chopped",  offsetof(PhaseSource, reading.rules.allow_chopped), 0, 1},
    {"seq_length",     offsetof(PhaseSource, reading.rules.seq_length),    1, INT32_MAX - 1},
    {"seed",           offsetof(PhaseSource, reading.rules.seed),          SEED_UNSHUFFLED, UINT32_MAX},
    {"wanted",         offsetof(PhaseSource, reading.wanted),              0, MAX_COUNT},
    {"taken",          offsetof(PhaseSource, reading.taken),               0, MAX_COUNT},
    {"replayed",       offsetof(PhaseSource, reading.replayed),            0, 1},
    {0},
};
// clang-format on

_Static_assert(PACK_IMPL_PACKED == 0 && PACK_IMPL_PACK_UNTIL_OVERFLOW == 1 &&
                   PACK_IMPL_UNPACKED == 2,
               "checkpoints store these numbers");

static const char *const companion_names[COMPANION_COUNT] = {"rejected_path", "rejected_label_path",
                                                             "reward_path"};

static json_t *write_fields(const void *record, const Field *fields) {
    json_t *object = json_object();
    for (; fields->name; fields++)
        json_object_set_new(
            object, fields->name,
            json_integer(*(const int64_t *)((const char *)record + fields->offset)));
    return object;
}

static bool read_fields(void *record, const Field *fields, const json_t *object) {
    for (; fields->name; fields++) {
        const json_t *value = json_object_get(object, fields->name);
        int64_t number = json_integer_value(value);
        if (!json_is_integer(value) || number < fields->minimum || number > fields->maximum)
            return false;
        *(int64_t *)((char *)record + fields->offset) = number;
    }
    return true;
}

static json_t *write_phase(const DataPhase *phase) {
    json_t *object = write_fields(phase, phase_fields), *sources = json_array();
    for (int64_t i = 0; i < phase->source_count; i++) {
        const PhaseSource *source = &phase->sources[i];
        json_t *entry = write_fields(source, source_fields);
        json_object_set_new(entry, "weight", json_real(phase->weights[i]));
        json_object_set_new(entry, "path", json_string(source->path));
        if (source->label_path)
            json_object_set_new(entry, "label_path", json_string(source->label_path));
        for (Companion k = 0; k < COMPANION_COUNT; k++)
            if (source->companions[k])
                json_object_set_new(entry, companion_names[k], json_string(source->companions[k]));
        json_array_append_new(sources, entry);
    }
    json_object_set_new(object, "sources", sources);
    if (phase->batch.samples)
        json_object_set_new(object, "ramp", write_fields(phase, ramp_fields));
    return object;
}

json_t *position_to_json(const DataPosition *position) {
    json_t *phases = json_array();
    for (int64_t i = 0; i < position->count; i++)
        json_array_append_new(phases, write_phase(&position->phases[i]));
    return phases;
}

static char *copy_text(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? string_format("%s", text) : NULL;
}

// `listed` counts the sources of the phases so far.
static bool read_phase(DataPhase *phase, const json_t *object, int64_t *listed) {
    const json_t *sources = json_object_get(object, "sources");
    phase->source_count = (int64_t)json_array_size(sources);
    phase->sources = memory_new((size_t)phase->source_count, sizeof *phase->sources);
    phase->weights = memory_new((size_t)phase->source_count, sizeof *phase->weights);
    *listed += phase->source_count;
    double total_weight = 0;
    for (int64_t i = 0; i < phase->source_count; i++) {
        const json_t *entry = json_array_get(sources, (size_t)i);
        PhaseSource *source = &phase->sources[i];
        source->path = copy_text(entry, "path");
        source->label_path = copy_text(entry, "label_path");
        for (Companion k = 0; k < COMPANION_COUNT; k++)
            source->companions[k] = copy_text(entry, companion_names[k]);
        total_weight += phase->weights[i] = json_number_value(json_object_get(entry, "weight"));
        if (!read_fields(source, source_fields, entry) || !source->path || source->id >= *listed ||
            phase->weights[i] < 0 || source->reading.rules.end > source->documents)
            return false;
    }
    const json_t *ramp = json_object_get(object, "ramp");
    return total_weight > 0 && read_fields(phase, phase_fields, object) &&
           (!ramp || (read_fields(phase, ramp_fields, ramp) && ramp_is_valid(phase->batch)));
}

// Each begins after the one before, and none has read more tokens than a run can.
static bool is_in_order(const DataPosition *position, int64_t step) {
    double tokens = 0;
    for (int64_t i = position->count - 1; i >= 0; step = position->phases[i--].first_step) {
        const DataPhase *phase = &position->phases[i];
        tokens += (double)(step - phase->first_step) * (double)phase->batch.full *
                  (double)phase_seq_length(phase);
        if (phase->first_step > step || tokens > 0x1p62)
            return false;
    }
    return position->count > 0 && step == 0;
}

bool position_from_json(DataPosition *position, const json_t *phases, int64_t step, Error *error) {
    int64_t count = (int64_t)json_array_size(phases), listed = 0;
    *position = (DataPosition){memory_new((size_t)count, sizeof *position->phases), count};
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++)
        ok = read_phase(&position->phases[i], json_array_get(phases, (size_t)i), &listed);
    return (ok && is_in_order(position, step)) ||
           fail_input(error, "its position in the data is damaged; resume from another checkpoint");
}
