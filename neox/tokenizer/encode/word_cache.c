#include "tokenizer/encode/word_cache.h"

#include <stdlib.h>

#include "base/huge_pages.h"
#include "base/memory.h"

enum {
    SHORT_WORD = 15,
    SHORT_IDS = 4,
    LONG_WORD = 46,
    LONG_IDS = 20,
    LONG_SHARE = 4, // the long entries have one in this many bytes
    IS_LONG = 15,   // in place of a count: the word's ids are too many, and have a long entry
    LENGTH_SHIFT = 56,
    COUNT_SHIFT = 60,
    LOOK_AHEAD = 48, // words
    RING_SIZE = 64,  // a power of two above that
};

// A short word's bytes, zero-filled, and in the last byte its length. In an entry that byte also
// has the number of ids, in its upper half.
typedef struct {
    uint64_t low, high;
} Key;

typedef struct {
    Key key;
    int32_t ids[SHORT_IDS];
} ShortEntry;

typedef struct {
    uint8_t length, id_count;
    char word[LONG_WORD];
    int32_t ids[LONG_IDS];
} LongEntry;

// In both, the first entry is the more recently used, and an unused one has a length of 0.
typedef ShortEntry ShortSet[2];
typedef LongEntry LongSet[2];

struct WordCache {
    const Bpe *bpe;
    ShortSet *short_sets;
    LongSet *long_sets;
    uint64_t short_count, long_count;
    size_t size;               // of both tables, which are one block
    Key masks[SHORT_WORD + 2]; // by length; the last stands for all that are longer
    int64_t words, misses;
};

WordCache *word_cache_new(const Bpe *bpe, size_t bytes, Error *error) {
    size_t long_count = (size_t)max_i64(1, (int64_t)(bytes / LONG_SHARE / sizeof(LongSet)));
    size_t short_bytes = bytes - bytes / LONG_SHARE;
    size_t short_count =
        (size_t)min_i64(max_i64(1, (int64_t)(short_bytes / sizeof(ShortSet))), UINT32_MAX);
    size_t size = short_count * sizeof(ShortSet) + long_count * sizeof(LongSet);
    ShortSet *sets = huge_pages_new(size);
    if (!sets) {
        error_set(error, ERROR_RUN, "not enough memory for a word cache of %s",
                  label_bytes((double)size).text);
        return NULL;
    }
    WordCache *cache = memory_new(1, sizeof *cache);
    *cache = (WordCache){.bpe = bpe,
                         .short_sets = sets,
                         .long_sets = (LongSet *)(sets + short_count),
                         .short_count = short_count,
                         .long_count = long_count,
                         .size = size};
    for (size_t length = 0; length <= SHORT_WORD; length++)
        memset(&cache->masks[length], 0xFF, length);
    return cache;
}

void word_cache_free(WordCache *cache) {
    if (cache)
        huge_pages_free(cache->short_sets, cache->size);
    free(cache);
}

int64_t word_cache_words(const WordCache *cache) {
    return cache->words;
}

int64_t word_cache_misses(const WordCache *cache) {
    return cache->misses;
}

// All longer words get one key, which has a bit of the count set and so matches no entry.
static inline Key key_of(const WordCache *cache, Slice word) {
    uint64_t length = word.length <= SHORT_WORD ? word.length : SHORT_WORD + 1;
    Key key;
    memcpy(&key, word.data, sizeof key);
    return (Key){key.low & cache->masks[length].low,
                 (key.high & cache->masks[length].high) | length << LENGTH_SHIFT};
}

static inline size_t pick_set(uint64_t hash, uint64_t count) {
    return (hash >> 32) * count >> 32;
}

static inline uint64_t hash_of(Key key) {
    return (key.low ^ key.low >> 29 ^ key.high * 0xC2B2AE3D27D4EB4Fu) * 0x9E3779B97F4A7C15u;
}

static inline ShortEntry *short_set_of(const WordCache *cache, Key key) {
    return cache->short_sets[pick_set(hash_of(key), cache->short_count)];
}

static inline bool holds(const ShortEntry *entry, Key key) {
    uint64_t without_count = entry->key.high & (UINT64_MAX >> (64 - COUNT_SHIFT));
    return ((entry->key.low ^ key.low) | (without_count ^ key.high)) == 0;
}

static inline size_t copy_ids(const ShortEntry *entry, int32_t *ids) {
    memcpy(ids, entry->ids, sizeof entry->ids);
    return entry->key.high >> COUNT_SHIFT;
}

static bool find_long(LongEntry *set, Slice word, int32_t *ids, size_t *count) {
    for (int way = 0; way < 2; way++) {
        if (!slice_equals((Slice){set[way].word, set[way].length}, word))
            continue;
        if (way == 1) {
            LongEntry found = set[1];
            set[1] = set[0];
            set[0] = found;
        }
        memcpy(ids, set->ids, sizeof set->ids);
        *count = set->id_count;
        return true;
    }
    return false;
}

static void add_long(LongEntry *set, Slice word, const int32_t *ids, size_t count) {
    set[1] = set[0];
    set->length = (uint8_t)word.length;
    set->id_count = (uint8_t)count;
    memcpy(set->word, word.data, sizeof set->word);
    memcpy(set->ids, ids, sizeof set->ids);
}

static LongEntry *long_set_of(const WordCache *cache, Slice word) {
    uint64_t hash = hash_of(key_of(cache, word));
    if (word.length > SHORT_WORD) {
        Key head, tail;
        memcpy(&head, word.data, sizeof head);
        memcpy(&tail, word.data + word.length - sizeof tail, sizeof tail);
        hash = hash_of((Key){hash_of(head) + word.length, hash_of(tail)});
    }
    return cache->long_sets[pick_set(hash, cache->long_count)];
}

// For a word whose ids are not in the first entry of its short set. False if no entry has them.
static __attribute__((noinline)) bool find_slowly(WordCache *cache, ShortEntry *set, Slice word,
                                                  int32_t *ids, size_t *count) {
    Key key = key_of(cache, word);
    if (holds(&set[1], key)) {
        ShortEntry found = set[1];
        set[1] = set[0];
        set[0] = found;
    }
    bool is_held = holds(set, key);
    if (is_held && (*count = copy_ids(set, ids)) != IS_LONG)
        return true;
    return (is_held || (word.length > SHORT_WORD && word.length <= LONG_WORD)) &&
           find_long(long_set_of(cache, word), word, ids, count);
}

// Its short entry is still there if only its long one was pushed out.
static void remember(WordCache *cache, const BpeWord *word) {
    size_t length = word->text.length, count = word->count;
    Key key = key_of(cache, word->text);
    ShortEntry *set = short_set_of(cache, key);
    if (length <= SHORT_WORD && !holds(&set[0], key) && !holds(&set[1], key)) {
        key.high |= (uint64_t)(count <= SHORT_IDS ? count : IS_LONG) << COUNT_SHIFT;
        set[1] = set[0];
        set->key = key;
        memcpy(set->ids, word->ids, sizeof set->ids);
    }
    if ((length > SHORT_WORD || count > SHORT_IDS) && length <= LONG_WORD && count <= LONG_IDS)
        add_long(long_set_of(cache, word->text), word->text, word->ids, count);
}

// Lists the gaps' words without most repeats, which are common: a text's rare words come together.
// Gap i has the word `choices[i]`. Returns the number of words.
static size_t list_words(const WordCache *cache, const BpeWord *gaps, size_t count, BpeWord *words,
                         uint8_t *choices) {
    uint8_t latest[4 * BPE_GROUP] = {0}; // by hash
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t *seen = &latest[pick_set(hash_of(key_of(cache, gaps[i].text)), sizeof latest)];
        if (*seen >= listed || !slice_equals(words[*seen].text, gaps[i].text))
            words[ *seen = (uint8_t)listed++] = gaps[i];
        choices[i] = *seen;
    }
    return listed;
}

// The words that missed have left gaps of an id a byte, among the ids that stop at `end`. Fills and
// closes those, and returns the new end, or NULL.
static __attribute__((noinline)) int32_t *
fill_gaps(WordCache *cache, const BpeWord *gaps, size_t count, const int32_t *end, Error *error) {
    BpeWord words[BPE_GROUP];
    uint8_t choices[BPE_GROUP];
    size_t word_count = list_words(cache, gaps, count, words, choices);
    if (!bpe_encode_words(cache->bpe, words, word_count, error))
        return NULL;
    cache->misses += (int64_t)word_count;
    for (size_t i = 0; i < word_count; i++)
        remember(cache, &words[i]);
    int32_t *next = gaps->ids;
    for (size_t i = 0; i < count; i++) {
        BpeWord *word = &words[choices[i]];
        word->ids = memmove(next, word->ids, word->count * sizeof *next);
        next += word->count;
        const int32_t *hits = gaps[i].ids + gaps[i].text.length;
        size_t hit_count = (size_t)((i + 1 < count ? gaps[i + 1].ids : end) - hits);
        memmove(next, hits, hit_count * sizeof *next);
        next += hit_count;
    }
    return next;
}

typedef struct {
    Key key;
    ShortEntry *set;
} Probe;

static inline Probe start_probe(const WordCache *cache, Slice word) {
    Key key = key_of(cache, word);
    ShortEntry *set = short_set_of(cache, key);
    __builtin_prefetch(set);
    return (Probe){key, set};
}

// Memory is asked for each word's set some words ahead, so that a lookup seldom waits for it.
bool word_cache_encode(WordCache *cache, const WordBatch *words, int32_t *ids, size_t *count,
                       Error *error) {
    Probe ring[RING_SIZE];
    BpeWord gaps[BPE_GROUP];
    size_t word_count = words->count, gap_count = 0;
    int32_t *next = ids;
    for (size_t i = 0; i < word_count && i < LOOK_AHEAD; i++)
        ring[i] = start_probe(cache, word_batch_get(words, i));
    for (size_t i = 0; i < word_count; i++) {
        if (i + LOOK_AHEAD < word_count)
            ring[(i + LOOK_AHEAD) % RING_SIZE] =
                start_probe(cache, word_batch_get(words, i + LOOK_AHEAD));
        const Probe *probe = &ring[i % RING_SIZE];
        size_t id_count = copy_ids(probe->set, next);
        if (__builtin_expect(holds(probe->set, probe->key) && id_count != IS_LONG, true)) {
            next += id_count;
            continue;
        }
        Slice word = word_batch_get(words, i);
        size_t slow_count;
        if (find_slowly(cache, probe->set, word, next, &slow_count)) {
            next += slow_count;
            continue;
        }
        gaps[gap_count++] = (BpeWord){word, next};
        next += word.length;
        if (gap_count == BPE_GROUP && !(next = fill_gaps(cache, gaps, gap_count, next, error)))
            return false;
        gap_count %= BPE_GROUP;
    }
    if (gap_count > 0 && !(next = fill_gaps(cache, gaps, gap_count, next, error)))
        return false;
    cache->words += (int64_t)word_count;
    *count += (size_t)(next - ids);
    return true;
}
