#include "data/loader/remainder.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "data/loader/dealing.h"
#include "data/loader/shuffle.h"

#define PURPOSE "the order of the samples"

typedef struct {
    Stretch *items;
    int64_t count, capacity;
} Stretches;

static bool append(Stretches *list, Stretch stretch, Error *error) {
    if (list->count == list->capacity) {
        int64_t capacity = max_i64(64, 2 * list->capacity);
        Stretch *items = reallocarray(list->items, (size_t)capacity, sizeof *items);
        if (!items)
            return fail_run(error, "not enough memory for " PURPOSE);
        *list = (Stretches){items, list->count, capacity};
    }
    list->items[list->count++] = stretch;
    return true;
}

static bool append_sample(Stretches *list, const Order *order, int64_t item, Error *error) {
    SamplePlace rest = order->places[item];
    for (Stretch stretch; order_take_stretch(order, &rest, &stretch);)
        if (stretch.length > 0 && !append(list, stretch, error))
            return false;
    return true;
}

static int compare_stretches(const void *one, const void *other) {
    const Stretch *a = one, *b = other;
    return a->document != b->document ? a->document - b->document : a->offset - b->offset;
}

typedef struct {
    SourceHistory history;
    DocumentRange original_range; // if the source began the run: its first reading's
    Order original;               // and that reading's order, which is GPT-NeoX's
} Assignment;

typedef struct {
    Source *source;
    PackingRules rules;
    Order pass;
    int64_t next;         // of the pass's samples
    int64_t first_repeat; // likewise
    int64_t passes;       // so far; each is shuffled differently
    bool is_used_up;      // once or more
    Stretches read;       // in this epoch, by the passes before
    Stretches unread;     // the pass's list, unless it is the original
    SamplePlace *places;  // and its places
} Replay;

static void replay_free(Replay *replay) {
    free(replay->read.items);
    free(replay->unread.items);
    free(replay->places);
}

static bool end_pass(Replay *replay, Error *error) {
    for (int64_t item = 0; item < replay->next; item++)
        if (!append_sample(&replay->read, &replay->pass, item, error))
            return false;
    replay->next = replay->pass.sample_count = 0;
    return true;
}

// `packed` takes any text. The others take a document from its start, as far as a sample reaches.
static bool offer(Replay *replay, Stretch gap, int64_t document_length, Error *error) {
    const PackingRules *rules = &replay->rules;
    if (rules->method != PACK_IMPL_PACKED) {
        int64_t length = min_i64(document_length, rules->seq_length + 1);
        bool fits = length == document_length || rules->allow_chopped;
        gap.length = fits && gap.offset == 0 && gap.length >= length ? (int32_t)length : 0;
    }
    return gap.length <= 0 || append(&replay->unread, gap, error);
}

static bool list_unread(Replay *replay, Error *error) {
    const Stretches *read = &replay->read;
    if (read->count > 1)
        qsort(read->items, (size_t)read->count, sizeof *read->items, compare_stretches);
    replay->unread.count = 0;
    int64_t i = 0;
    for (int32_t document = (int32_t)replay->rules.first; document < replay->rules.end;
         document++) {
        int32_t length = (int32_t)packing_length(replay->source, &replay->rules, document),
                offset = 0;
        for (; i < read->count && read->items[i].document <= document; i++) {
            Stretch used = read->items[i];
            if (used.document < document)
                continue;
            if (!offer(replay, (Stretch){document, offset, used.offset - offset}, length, error))
                return false;
            offset = (int32_t)max_i64(offset, used.offset + used.length);
        }
        if (!offer(replay, (Stretch){document, offset, length - offset}, length, error))
            return false;
    }
    return true;
}

// Where whole documents share samples, it is the most that there can be.
static int64_t count_unread_samples(const Replay *replay) {
    if (replay->rules.method != PACK_IMPL_PACKED)
        return replay->unread.count;
    int64_t tokens = 0;
    for (int64_t i = 0; i < replay->unread.count; i++)
        tokens += replay->unread.items[i].length;
    return max_i64(tokens - 1, 0) / replay->rules.seq_length;
}

// Returns the number of samples.
static int64_t deal_stretches(const Replay *replay) {
    const Stretches *list = &replay->unread;
    int64_t method = replay->rules.method, capacity = replay->rules.seq_length + 1;
    if (method == PACKING_BEST_FIT)
        return deal_by_best_fit(list->items, list->count, capacity, replay->places);
    // With no capacity, each has a sample to itself.
    return deal_in_turn(list->items, list->count, method == PACK_IMPL_UNPACKED ? 0 : capacity,
                        replay->places);
}

static bool is_unshuffled(PackingRules rules) {
    return rules.seed == SEED_UNSHUFFLED;
}

static void seed_pass(Replay *replay, Twister *twister) {
    const uint32_t golden_ratio = 0x9E3779B9;
    uint32_t seed = (uint32_t)replay->rules.seed + (uint32_t)++replay->passes * golden_ratio;
    twister_seed(twister, is_unshuffled(replay->rules) ? SEED_UNSHUFFLED : (int64_t)seed);
}

static bool begin_pass(Replay *replay, Error *error) {
    if (!end_pass(replay, error) || !list_unread(replay, error))
        return false;
    if (count_unread_samples(replay) == 0) {
        replay->is_used_up = true;
        replay->read.count = 0;
        if (!list_unread(replay, error))
            return false;
    }
    Order *pass = &replay->pass;
    *pass = (Order){.source = replay->source,
                    .sample_count = count_unread_samples(replay),
                    .stretches = replay->unread.items,
                    .entry_count = replay->unread.count};
    free(replay->places);
    pass->places = replay->places =
        memory_new_large((size_t)pass->sample_count, sizeof *pass->places, PURPOSE, error);
    if (!pass->places)
        return false;
    Twister twister;
    seed_pass(replay, &twister);
    shuffle(&twister, replay->unread.items, replay->unread.count, sizeof(Stretch));
    if (replay->rules.method == PACK_IMPL_PACKED)
        order_cut_evenly(pass, replay->rules.seq_length, replay->places);
    else
        pass->sample_count = deal_stretches(replay);
    shuffle(&twister, replay->places, pass->sample_count, sizeof *pass->places);
    replay->first_repeat = pass->sample_count;
    return true;
}

// A new seed reorders the rest of the pass. To cut its text again would break up more documents.
static bool reshuffle_pass(Replay *replay, Error *error) {
    int64_t count = replay->pass.sample_count - replay->next;
    SamplePlace *places = memory_new_large((size_t)count, sizeof *places, PURPOSE, error);
    if (!places)
        return false;
    memcpy(places, replay->pass.places + replay->next, count * sizeof *places);
    bool ok = end_pass(replay, error);
    free(replay->places);
    replay->pass.places = replay->places = places;
    replay->pass.sample_count = replay->first_repeat = count;
    Twister twister;
    seed_pass(replay, &twister);
    shuffle(&twister, places, count, sizeof *places);
    return ok;
}

static bool cut_alike(PackingRules one, PackingRules other) {
    if (!is_unshuffled(one) && !is_unshuffled(other))
        one.seed = other.seed;
    return memcmp(&one, &other, sizeof one) == 0;
}

static bool mixes_epochs(const Assignment *assignment) {
    return assignment->original.entry_count > range_epoch_documents(&assignment->original_range);
}

// GPT-NeoX shuffles all of a run's epochs together, so its order repeats text early. Such an order
// goes on only while it is the one that a fresh run of the new length would have too.
static bool original_suits(const Assignment *assignment, const Reading *reading, int64_t taken) {
    const DocumentRange *range = &assignment->original_range;
    if (!mixes_epochs(assignment) || is_unshuffled(range->rules))
        return cut_alike(reading->rules, range->rules);
    return memcmp(&reading->rules, &range->rules, sizeof range->rules) == 0 &&
           packing_count_samples(range, taken + reading->wanted) ==
               assignment->original.sample_count;
}

static int64_t original_first_repeat(const Assignment *assignment) {
    const Order *order = &assignment->original;
    double epochs =
        (double)order->entry_count / (double)range_epoch_documents(&assignment->original_range);
    return epochs > 1 ? (int64_t)((double)order->sample_count / epochs) : order->sample_count;
}

static bool begin_reading(Replay *replay, const Assignment *assignment, const Reading *reading,
                          Error *error) {
    bool goes_on = replay->next < replay->pass.sample_count &&
                   (replay->pass.places == assignment->original.places
                        ? original_suits(assignment, reading, replay->next)
                        : cut_alike(reading->rules, replay->rules));
    bool has_new_seed = reading->rules.seed != replay->rules.seed;
    replay->rules = reading->rules;
    if (!goes_on)
        return end_pass(replay, error);
    return !has_new_seed || reshuffle_pass(replay, error);
}

static bool make_sample_ready(Replay *replay, Error *error) {
    return replay->next < replay->pass.sample_count || begin_pass(replay, error);
}

// Leaves the replay where the last reading begins.
static bool replay_past(Replay *replay, const Assignment *assignment, Error *error) {
    const SourceHistory *history = &assignment->history;
    const Reading *reading = history->readings;
    if (history->began_the_run) {
        replay->rules = reading->rules;
        replay->pass = assignment->original;
        replay->next = min_i64(reading->taken, replay->pass.sample_count);
        replay->first_repeat = original_first_repeat(assignment);
        replay->is_used_up = reading->replayed;
        reading++;
    }
    for (; reading < history->readings + history->count - 1; reading++) {
        if (!begin_reading(replay, assignment, reading, error))
            return false;
        for (int64_t i = 0; i < reading->taken; i++, replay->next++)
            if (!make_sample_ready(replay, error))
                return false;
    }
    return begin_reading(replay, assignment, reading, error);
}

// As the cache keeps it. The stretches follow the places.
typedef struct {
    int64_t repeats;
    SamplePlace places[];
} Table;

static bool replay_future(Replay *replay, int64_t wanted, Table *table, Stretches *stretches,
                          Error *error) {
    for (int64_t i = 0; i < wanted; i++, replay->next++) {
        if (!make_sample_ready(replay, error))
            return false;
        table->repeats += replay->is_used_up || replay->next >= replay->first_repeat;
        table->places[i] =
            (SamplePlace){stretches->count, 0, replay->pass.places[replay->next].length};
        if (!append_sample(stretches, &replay->pass, replay->next, error))
            return false;
    }
    return true;
}

static int64_t wanted_of(const SourceHistory *history) {
    return history->readings[history->count - 1].wanted;
}

static void *build_table(const void *context, size_t *size, Error *error) {
    const Assignment *assignment = context;
    int64_t wanted = wanted_of(&assignment->history);
    Replay replay = {.source = assignment->history.source};
    Stretches stretches = {0};
    size_t head = sizeof(Table) + wanted * sizeof(SamplePlace);
    Table *table = memory_new_large(head, 1, PURPOSE, error);
    bool ok = table && replay_past(&replay, assignment, error) &&
              replay_future(&replay, wanted, table, &stretches, error);
    replay_free(&replay);

    *size = head + stretches.count * sizeof(Stretch);
    char *whole = ok ? realloc(table, *size) : NULL;
    if (!whole)
        free(table);
    if (ok && !whole)
        error_set(error, ERROR_RUN, "not enough memory for " PURPOSE);
    if (whole && stretches.items)
        memcpy(whole + head, stretches.items, *size - head);
    free(stretches.items);
    return whole;
}

static bool obtain_table(Packing *packing, int64_t *repeats, const Assignment *assignment,
                         const DataConfig *cache, Error *error) {
    const SourceHistory *history = &assignment->history;
    const Dataset *text = &history->source->text;
    int64_t wanted = wanted_of(history);
    IndexRecipe recipe = {
        .kind = history->began_the_run ? "remainder1" : "latecomer1",
        .dataset = text->prefix,
        .inputs = {{history->readings, history->count * sizeof *history->readings},
                   packing_inputs(history->source, 0, text->document_count)},
        .least_size = (double)wanted * (sizeof(SamplePlace) + sizeof(Stretch)),
        .build = build_table,
        .context = assignment,
    };
    if (!index_obtain(&packing->index, &recipe, cache, error))
        return false;
    const Table *table = packing->index.data;
    size_t head = sizeof *table + wanted * sizeof(SamplePlace);
    *repeats = table->repeats;
    packing->order = (Order){
        .source = history->source,
        .places = table->places,
        .sample_count = wanted,
        .stretches = (const Stretch *)(table->places + wanted),
        .entry_count = (int64_t)((packing->index.size - head) / sizeof(Stretch)),
    };
    return true;
}

// Where the last reading begins in the original order, if no reading leaves that; otherwise -1.
// That is the usual result of a new batch size, and it needs no table of its own.
static int64_t place_in_original(const Assignment *assignment) {
    const SourceHistory *history = &assignment->history;
    int64_t taken = 0;
    for (int64_t i = 1; i < history->count; i++) {
        const Reading *reading = &history->readings[i];
        taken += history->readings[i - 1].taken;
        if (!original_suits(assignment, reading, taken) ||
            reading->rules.seed != history->readings->rules.seed)
            return -1;
    }
    bool is_long_enough = taken + wanted_of(history) <= assignment->original.sample_count;
    return is_long_enough && !history->readings->replayed ? taken : -1;
}

// The stored order has no end, so it is made long enough for all the readings that go on in it.
static int64_t original_wanted(const SourceHistory *history) {
    const Reading *readings = history->readings;
    int64_t wanted = readings->wanted, taken = 0;
    for (int64_t i = 1; i < history->count && is_unshuffled(readings->rules) &&
                        cut_alike(readings[i].rules, readings->rules);
         i++) {
        taken += readings[i - 1].taken;
        wanted = max_i64(wanted, taken + readings[i].wanted);
    }
    return wanted;
}

static bool check_history(const SourceHistory *history, Error *error) {
    const Dataset *text = &history->source->text;
    for (int64_t i = 0; i < history->count; i++) {
        PackingRules rules = history->readings[i].rules;
        DocumentRange range = {0};
        if (rules.end <= text->document_count)
            range = range_measure(history->source, rules);
        if (!range_makes_a_sample(&range))
            return fail_input(error, "the checkpoint's position in %s is damaged", text->prefix);
    }
    return true;
}

bool remainder_build(Packing *packing, int64_t *repeats, SourceHistory history,
                     const DataConfig *cache, Error *error) {
    *packing = (Packing){0};
    *repeats = 0;
    int64_t wanted = wanted_of(&history);
    if (wanted == 0)
        return true;
    if (wanted > INT64_MAX / 2 / (int64_t)sizeof(SamplePlace))
        return fail_run(error, "not enough memory for " PURPOSE);
    if (!check_history(&history, error))
        return false;
    Assignment assignment = {.history = history};
    if (!history.began_the_run)
        return obtain_table(packing, repeats, &assignment, cache, error);

    Packing original;
    assignment.original_range = range_measure(history.source, history.readings->rules);
    if (!packing_build(&original, &assignment.original_range, original_wanted(&history), cache,
                       error))
        return false;
    assignment.original = original.order;
    int64_t place = place_in_original(&assignment);
    if (place < 0) {
        bool ok = obtain_table(packing, repeats, &assignment, cache, error);
        packing_free(&original);
        return ok;
    }
    *packing = original;
    packing->first_item = place;
    *repeats = max_i64(place + wanted - max_i64(place, original_first_repeat(&assignment)), 0);
    return true;
}

bool remainder_count_epochs(const DocumentRange *range, int64_t epochs, int64_t *samples,
                            Error *error) {
    Replay replay = {.source = range->source, .rules = range->rules};
    bool ok = true;
    *samples = 0;
    for (int64_t epoch = 0; ok && epoch < epochs; epoch++) {
        ok = begin_pass(&replay, error);
        *samples += replay.pass.sample_count;
    }
    replay_free(&replay);
    return ok;
}
