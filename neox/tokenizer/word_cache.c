#include "tokenizer/word_cache.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

typedef struct {
    uint8_t length; // 0 in an unused entry
    uint8_t id_count;
    char word[WORD_CACHE_LONGEST_WORD];
    int32_t ids[WORD_CACHE_MOST_IDS];
} Entry;

struct WordCache {
    Entry *entries; // [set_count, WORD_CACHE_WAYS], the latest used first
    size_t set_count;
};

WordCache *word_cache_new(size_t set_count) {
    WordCache *cache = memory_new(1, sizeof *cache);
    *cache = (WordCache){memory_new(set_count * WORD_CACHE_WAYS, sizeof(Entry)), set_count};
    return cache;
}

void word_cache_free(WordCache *cache) {
    free(cache->entries);
    free(cache);
}

static Entry *find_set(WordCache *cache, const char *word, size_t length) {
    return cache->entries + (XXH3_64bits(word, length) & (cache->set_count - 1)) * WORD_CACHE_WAYS;
}

// Puts `entry` first, in place of the one at `way`.
static void put_first(Entry *set, size_t way, Entry entry) {
    memmove(set + 1, set, way * sizeof *set);
    set[0] = entry;
}

size_t word_cache_find(WordCache *cache, const char *word, size_t length, int32_t *ids) {
    if (length > WORD_CACHE_LONGEST_WORD)
        return 0;
    Entry *set = find_set(cache, word, length);
    for (size_t way = 0; way < WORD_CACHE_WAYS; way++) {
        if (set[way].length != length || memcmp(set[way].word, word, length) != 0)
            continue;
        if (way > 0)
            put_first(set, way, set[way]);
        for (size_t i = 0; i < set->id_count; i++)
            ids[i] = set->ids[i];
        return set->id_count;
    }
    return 0;
}

void word_cache_add(WordCache *cache, const char *word, size_t length, const int32_t *ids,
                    size_t count) {
    if (length > WORD_CACHE_LONGEST_WORD || count > WORD_CACHE_MOST_IDS)
        return;
    Entry entry = {(uint8_t)length, (uint8_t)count};
    memcpy(entry.word, word, length);
    memcpy(entry.ids, ids, count * sizeof *ids);
    put_first(find_set(cache, word, length), WORD_CACHE_WAYS - 1, entry);
}
