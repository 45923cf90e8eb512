#include "data/loader/dealing.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/span.h"

// Stored runs depend on the window. Each leaves about half a sample empty at its end.
enum {
    WINDOW_SAMPLES = 256,
    MAX_BINS = 2 * (WINDOW_SAMPLES + 1), // at most one bin is half empty
};

int64_t deal_in_turn(const Stretch *list, int64_t count, int64_t capacity, SamplePlace *places) {
    int64_t samples = 0;
    for (int64_t entry = 0; entry < count; entry++) {
        if (samples == 0 || list[entry].length > capacity - places[samples - 1].length)
            places[samples++] = (SamplePlace){entry, 0, 0};
        places[samples - 1].length += list[entry].length;
    }
    return samples;
}

typedef struct {
    Stretch stretch;
    int32_t position; // in the window
    int32_t sample;
} Item;

// The samples that have been begun, from the fullest to the emptiest.
typedef struct {
    int32_t samples[MAX_BINS];
    int32_t count;
} Bins;

static int longest_first(const void *one, const void *other) {
    const Item *a = one, *b = other;
    return a->stretch.length != b->stretch.length ? b->stretch.length - a->stretch.length
                                                  : a->position - b->position;
}

static int32_t first_with_at_most(const Bins *bins, const SamplePlace *places, int64_t tokens) {
    int32_t low = 0;
    for (int32_t high = bins->count; low < high;) {
        int32_t middle = (low + high) / 2;
        if (places[bins->samples[middle]].length > tokens)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Into the fullest sample that has room, or else a new one. Returns which.
static int32_t put_in_best(Bins *bins, SamplePlace *places, int32_t length, int64_t capacity) {
    int32_t from = first_with_at_most(bins, places, capacity - length);
    if (from == bins->count) {
        places[from] = (SamplePlace){0};
        bins->samples[bins->count++] = from;
    }
    int32_t sample = bins->samples[from];
    int32_t to = first_with_at_most(bins, places, places[sample].length + length);
    memmove(&bins->samples[to + 1], &bins->samples[to], (size_t)(from - to) * sizeof sample);
    bins->samples[to] = sample;
    places[sample].length += length;
    return sample;
}

static int32_t deal_window(Stretch *list, Span window, int64_t capacity, SamplePlace *places) {
    int32_t count = (int32_t)span_length(window);
    Item *items = memory_new((size_t)count, sizeof *items);
    for (int32_t i = 0; i < count; i++)
        items[i] = (Item){list[window.begin + i], i};
    qsort(items, (size_t)count, sizeof *items, longest_first);
    Bins bins = {0};
    int32_t sizes[MAX_BINS] = {0};
    for (Item *item = items; item < items + count; item++) {
        item->sample = put_in_best(&bins, places, item->stretch.length, capacity);
        sizes[item->sample]++;
    }
    int64_t end = window.begin;
    for (int32_t sample = 0; sample < bins.count; sample++)
        places[sample].entry = end += sizes[sample];
    while (count-- > 0) // which moves each place from its sample's end to its start
        list[--places[items[count].sample].entry] = items[count].stretch;
    free(items);
    return bins.count;
}

int64_t deal_by_best_fit(Stretch *list, int64_t count, int64_t capacity, SamplePlace *places) {
    int64_t samples = 0;
    for (Span window = {0}; window.end < count; window.begin = window.end) {
        for (int64_t tokens = 0; window.end < count && tokens < WINDOW_SAMPLES * capacity;)
            tokens += list[window.end++].length;
        samples += deal_window(list, window, capacity, places + samples);
    }
    return samples;
}
