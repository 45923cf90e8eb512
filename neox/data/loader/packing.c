#include "data/loader/packing.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/loader/dealing.h"
#include "data/loader/examples.h"
#include "data/loader/shuffle.h"

enum {
    MAX_DRAWS = 1 << 16 // of documents, for an estimate
};

int64_t packing_length(const Source *source, const PackingRules *rules, int64_t document) {
    return source->examples
               ? example_is_kept(source->examples, document,
                                 (ExampleLimits){rules->seq_length, rules->allow_chopped})
               : dataset_length(&source->text, document);
}

DocumentRange range_measure(Source *source, PackingRules rules) {
    DocumentRange range = {.source = source, .rules = rules};
    for (int64_t document = rules.first; document < rules.end; document++) {
        int64_t length = packing_length(source, &rules, document);
        const ExampleSize *size = source->examples ? &source->examples->sizes[document] : NULL;
        range.token_count += size ? size->tokens : length;
        range.longest = max_i64(range.longest, size ? size->longest : length);
        range.whole_count += length > 0 && length <= rules.seq_length + 1;
        range.long_count += length > rules.seq_length + 1;
    }
    return range;
}

int64_t range_epoch_documents(const DocumentRange *range) {
    const PackingRules *rules = &range->rules;
    return rules->method == PACK_IMPL_PACKED
               ? rules->end - rules->first
               : range->whole_count + (rules->allow_chopped ? range->long_count : 0);
}

bool range_makes_a_sample(const DocumentRange *range) {
    return range->rules.method == PACK_IMPL_PACKED ? range->token_count > range->rules.seq_length
                                                   : range_epoch_documents(range) > 0;
}

static bool is_dealt(const PackingRules *rules, int64_t length) {
    return length > 0 && (length <= rules->seq_length + 1 || rules->allow_chopped);
}

// By dealing documents that are drawn at random, which takes the same time for any corpus. Best fit
// takes all those of a small one, since it leaves room at the end of each epoch.
static double estimate_samples_per_document(const DocumentRange *range) {
    const PackingRules *rules = &range->rules;
    bool fits_best = rules->method == PACKING_BEST_FIT;
    int64_t last = rules->end - rules->first - 1, capacity = rules->seq_length + 1, count = 0;
    int64_t draws = fits_best ? min_i64(last + 1, MAX_DRAWS) : MAX_DRAWS;
    Stretch *list = memory_new((size_t)draws, sizeof *list);
    SamplePlace *places = memory_new((size_t)draws, sizeof *places);
    Twister twister;
    twister_seed(&twister, rules->seed);
    for (int64_t draw = 0; draw < draws; draw++) {
        int64_t drawn = last == 0           ? 0
                        : draws == last + 1 ? draw
                                            : (int64_t)twister_up_to(&twister, (uint64_t)last);
        int64_t length = packing_length(range->source, rules, rules->first + drawn);
        if (is_dealt(rules, length))
            list[count++].length = (int32_t)min_i64(length, capacity);
    }
    int64_t samples = fits_best ? deal_by_best_fit(list, count, capacity, places)
                                : deal_in_turn(list, count, capacity, places);
    free(list);
    free(places);
    return count ? (double)samples / (double)count : 1;
}

double range_epoch_samples(const DocumentRange *range) {
    double documents = (double)range_epoch_documents(range);
    switch (range->rules.method) {
    case PACK_IMPL_PACKED:
        return (double)range->token_count / (double)range->rules.seq_length;
    case PACK_IMPL_PACK_UNTIL_OVERFLOW:
    case PACKING_BEST_FIT:
        return documents * estimate_samples_per_document(range);
    case PACK_IMPL_UNPACKED:
        return documents;
    default: // PACKING_EPOCH_A_SAMPLE
        return fmin(1, documents);
    }
}

static int64_t packed_epochs(const DocumentRange *range, int64_t wanted) {
    return divide_up(wanted * range->rules.seq_length + 1, range->token_count);
}

int64_t packing_count_samples(const DocumentRange *range, int64_t wanted) {
    const double beyond_any_memory = 0x1p59;
    const PackingRules *rules = &range->rules;
    double tokens = (double)wanted * (double)rules->seq_length;
    double documents = tokens / (double)range->token_count * (double)(rules->end - rules->first);
    if (tokens > beyond_any_memory || documents > beyond_any_memory)
        return INT64_MAX;
    if (rules->method != PACK_IMPL_PACKED)
        return wanted;
    return (packed_epochs(range, wanted) * range->token_count - 1) / rules->seq_length;
}

// What the cache hashes.
typedef struct {
    PackingRules rules;
    int64_t sample_count, epochs; // unless `packed`, `epochs` may be 0, for as many as it takes
} Extent;

typedef struct {
    Extent extent;
    Source *source;
} Assignment;

// An order being written, in one block.
typedef struct {
    SamplePlace *places;
    int32_t *documents;
} Tables;

static bool tables_allocate(Tables *tables, int64_t samples, int64_t documents, size_t *size,
                            Error *error) {
    const int64_t words_in_place = sizeof(SamplePlace) / sizeof(int32_t);
    size_t words = (size_t)(samples * words_in_place + documents);
    tables->places = memory_new_large(words, sizeof(int32_t), "the order of the samples", error);
    tables->documents = tables->places ? (int32_t *)(tables->places + samples) : NULL;
    *size = words * sizeof(int32_t);
    return tables->places != NULL;
}

static void list_documents(const PackingRules *rules, int64_t epochs, int32_t *list) {
    for (int64_t epoch = 0; epoch < epochs; epoch++)
        for (int64_t document = rules->first; document < rules->end; document++)
            *list++ = (int32_t)document;
}

static void *build_packed(const void *context, size_t *size, Error *error) {
    const Assignment *assignment = context;
    const Extent *extent = &assignment->extent;
    const PackingRules *rules = &extent->rules;
    int64_t documents = extent->epochs * (rules->end - rules->first);
    Tables tables;
    if (!tables_allocate(&tables, extent->sample_count, documents, size, error))
        return NULL;
    Twister twister;
    twister_seed(&twister, rules->seed);
    list_documents(rules, extent->epochs, tables.documents);
    shuffle(&twister, tables.documents, documents, sizeof *tables.documents);
    Order order = {.source = assignment->source,
                   .sample_count = extent->sample_count,
                   .documents = tables.documents};
    order_cut_evenly(&order, rules->seq_length, tables.places);
    shuffle(&twister, tables.places, extent->sample_count, sizeof *tables.places);
    return tables.places;
}

typedef struct {
    int64_t entries, samples;
} Dealt;

// Deals documents into samples, until the extent's samples or epochs run out. With tables of {0} it
// only counts.
static bool deal_documents(const Assignment *assignment, Twister twister, Tables tables,
                           Dealt *dealt, Error *error) {
    const Extent *extent = &assignment->extent;
    const PackingRules *rules = &extent->rules;
    bool shares = rules->method != PACK_IMPL_UNPACKED;
    int64_t count = rules->end - rules->first, capacity = rules->seq_length + 1, room = 0;
    int32_t *epoch =
        memory_new_large((size_t)count, sizeof *epoch, "the order of the documents", error);
    if (!epoch)
        return false;
    list_documents(rules, 1, epoch);
    *dealt = (Dealt){0};
    for (int64_t turn = 0; !extent->epochs || turn < extent->epochs * count; turn++) {
        int64_t i = turn % count;
        if (i == 0 && shares)
            shuffle(&twister, epoch, count, sizeof *epoch);
        if (i == 0 && rules->method == PACKING_EPOCH_A_SAMPLE)
            room = 0;
        int64_t length = packing_length(assignment->source, rules, epoch[i]);
        if (!is_dealt(rules, length))
            continue;
        bool begins = !shares || length > room;
        if (begins && dealt->samples == extent->sample_count)
            break;
        dealt->samples += begins;
        room = max_i64((begins ? capacity : room) - length, 0);
        if (tables.places) {
            SamplePlace *place = &tables.places[dealt->samples - 1];
            *place = (SamplePlace){begins ? dealt->entries : place->entry, 0,
                                   (int32_t)(capacity - room)};
            tables.documents[dealt->entries] = epoch[i];
        }
        dealt->entries++;
    }
    free(epoch);
    return true;
}

// GPT-NeoX draws the samples' shuffle first, and the documents' shuffles after it. So the first
// one is drawn twice: here on empty places, to move the generator on, and in earnest at the end.
static bool seed_for_documents(Twister *twister, const PackingRules *rules, int64_t samples,
                               Error *error) {
    twister_seed(twister, rules->seed);
    if (samples == 0)
        return true;
    Tables tables;
    size_t size;
    if (!tables_allocate(&tables, samples, 0, &size, error))
        return false;
    shuffle(twister, tables.places, samples, sizeof *tables.places);
    free(tables.places);
    return true;
}

static void *build_padded(const void *context, size_t *size, Error *error) {
    const Assignment *assignment = context;
    const Extent *extent = &assignment->extent;
    int64_t samples = extent->sample_count;
    Twister twister;
    Tables tables = {0};
    Dealt dealt;
    if (!seed_for_documents(&twister, &extent->rules, extent->epochs ? 0 : samples, error) ||
        !deal_documents(assignment, twister, tables, &dealt, error) ||
        !tables_allocate(&tables, samples, dealt.entries, size, error) ||
        !deal_documents(assignment, twister, tables, &dealt, error)) {
        free(tables.places);
        return NULL;
    }
    twister_seed(&twister, extent->rules.seed);
    shuffle(&twister, tables.places, samples, sizeof *tables.places);
    return tables.places;
}

// With the documents shuffled as they are in an order of `seeded_for` samples.
static bool count_padded(const DocumentRange *range, int64_t epochs, int64_t seeded_for,
                         Dealt *dealt, Error *error) {
    Assignment assignment = {{range->rules, INT64_MAX, epochs}, range->source};
    Twister twister;
    return seed_for_documents(&twister, &range->rules, seeded_for, error) &&
           deal_documents(&assignment, twister, (Tables){0}, dealt, error);
}

bool packing_count_epochs(const DocumentRange *range, int64_t epochs, int64_t *samples,
                          Error *error) {
    const PackingRules *rules = &range->rules;
    if (rules->method == PACK_IMPL_PACKED) {
        *samples = (epochs * range->token_count - 1) / rules->seq_length;
        return true;
    }
    // The shuffles depend on the number of samples, and that on them. A few rounds settle it.
    Dealt dealt = {0};
    do {
        *samples = dealt.samples;
        if (!count_padded(range, epochs, *samples, &dealt, error))
            return false;
    } while (dealt.samples > *samples);
    return true;
}

Bytes packing_lengths(const Dataset *dataset, int64_t first, int64_t end) {
    const uint8_t *lengths = dataset->index.data + sizeof(IndexHeader);
    return (Bytes){lengths + first * sizeof(int32_t), (end - first) * sizeof(int32_t)};
}

Bytes packing_inputs(const Source *source, int64_t first, int64_t end) {
    return source->examples
               ? (Bytes){source->examples->sizes + first, (end - first) * sizeof(ExampleSize)}
               : packing_lengths(&source->text, first, end);
}

static bool build(Packing *packing, const DocumentRange *range, int64_t samples, int64_t epochs,
                  const DataConfig *cache, Error *error) {
    const PackingRules *rules = &range->rules;
    Assignment assignment = {{*rules, samples, epochs}, range->source};
    IndexRecipe recipe = {
        .kind = "samples1",
        .dataset = range->source->text.prefix,
        .inputs = {{&assignment.extent, sizeof assignment.extent},
                   packing_inputs(range->source, rules->first, rules->end)},
        .least_size = (double)samples * sizeof(SamplePlace) +
                      (double)(epochs * (rules->end - rules->first)) * sizeof(int32_t),
        .build = rules->method == PACK_IMPL_PACKED ? build_packed : build_padded,
        .context = &assignment,
    };
    if (!index_obtain(&packing->index, &recipe, cache, error))
        return false;
    const SamplePlace *places = packing->index.data;
    packing->order = (Order){
        .source = range->source,
        .places = places,
        .sample_count = samples,
        .documents = (const int32_t *)(places + samples),
        .entry_count =
            (int64_t)((packing->index.size - samples * sizeof *places) / sizeof(int32_t)),
    };
    return true;
}

bool packing_build(Packing *packing, const DocumentRange *range, int64_t wanted,
                   const DataConfig *cache, Error *error) {
    *packing = (Packing){0};
    int64_t samples = packing_count_samples(range, wanted);
    if (samples == INT64_MAX)
        return fail_run(error, "not enough memory for the order of %s samples",
                        label_count(wanted).text);
    int64_t epochs = range->rules.method == PACK_IMPL_PACKED ? packed_epochs(range, wanted) : 0;
    return build(packing, range, samples, epochs, cache, error);
}

bool packing_build_once(Packing *packing, const DocumentRange *range, const DataConfig *cache,
                        Error *error) {
    if (range->rules.method == PACK_IMPL_PACKED)
        return packing_build(packing, range, PACKING_ONE_EPOCH, cache, error);
    *packing = (Packing){0};
    Dealt dealt;
    return count_padded(range, 1, 0, &dealt, error) &&
           build(packing, range, dealt.samples, 1, cache, error);
}

void packing_free(Packing *packing) {
    index_free(&packing->index);
    *packing = (Packing){0};
}
