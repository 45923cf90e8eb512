#include "tokenizer/bpe.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

enum {
    BYTE_COUNT = 256,
    SPELLING_COUNT = 324, // characters up to the last that spells a byte
    SHORT_WORD = 64,      // is merged without allocating
    NONE = -1,
};

typedef struct {
    int32_t left, right, result;
} Merge;

struct Bpe {
    json_t *vocabulary;
    const char **spellings; // by id; they are the keys of `vocabulary`
    int32_t size;
    int32_t byte_ids[BYTE_COUNT];
    int16_t spelled_bytes[SPELLING_COUNT]; // by character, or NONE

    Merge *merges; // by rank, with room for slot_count / 2
    int32_t merge_count;
    int32_t *slots; // a hash table from a pair to its rank, or NONE
    size_t slot_count;
};

// Printable Latin-1 characters spell themselves; the other bytes take U+0100 onward, in order.
static int32_t spelling_of(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

void bpe_spell_byte(uint8_t byte, Text *text) {
    uint8_t encoded[4];
    text_append(text, encoded, (size_t)utf8proc_encode_char(spelling_of(byte), encoded));
}

// The slot that holds the pair's rank, or the free one where it belongs.
static int32_t *find_slot(const Bpe *bpe, int32_t left, int32_t right) {
    uint64_t pair = (uint64_t)left << 32 | (uint64_t)right;
    for (uint64_t probe = (pair * 0x9E3779B97F4A7C15u) >> 32;; probe++) {
        int32_t *slot = &bpe->slots[probe & (bpe->slot_count - 1)];
        if (*slot == NONE || (bpe->merges[*slot].left == left && bpe->merges[*slot].right == right))
            return slot;
    }
}

static void resize_merges(Bpe *bpe, size_t slot_count) {
    bpe->slot_count = slot_count;
    bpe->merges = memory_resize(bpe->merges, slot_count / 2, sizeof *bpe->merges);
    bpe->slots = memory_resize(bpe->slots, slot_count, sizeof *bpe->slots);
    for (size_t i = 0; i < slot_count; i++)
        bpe->slots[i] = NONE;
    for (int32_t rank = 0; rank < bpe->merge_count; rank++)
        *find_slot(bpe, bpe->merges[rank].left, bpe->merges[rank].right) = rank;
}

static bool index_spellings(Bpe *bpe, Error *error) {
    const char *spelling;
    json_t *value;
    json_object_foreach(bpe->vocabulary, spelling, value) {
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : NONE;
        if (id < 0 || id >= bpe->size)
            return fail_input(error,
                              "the id of \"%.100s\" is not a whole number from 0 to %d; a "
                              "vocabulary numbers its tokens without gaps",
                              spelling, bpe->size - 1);
        if (bpe->spellings[id])
            return fail_input(error, "\"%.100s\" and \"%.100s\" both have the id %d",
                              bpe->spellings[id], spelling, (int)id);
        bpe->spellings[id] = spelling;
    }
    return true;
}

static bool index_bytes(Bpe *bpe, Error *error) {
    for (int i = 0; i < SPELLING_COUNT; i++)
        bpe->spelled_bytes[i] = NONE;
    for (int byte = 0; byte < BYTE_COUNT; byte++) {
        uint8_t spelling[5] = {0};
        utf8proc_encode_char(spelling_of((uint8_t)byte), spelling);
        bpe->spelled_bytes[spelling_of((uint8_t)byte)] = (int16_t)byte;
        bpe->byte_ids[byte] = bpe_find(bpe, (const char *)spelling);
        if (bpe->byte_ids[byte] == NONE)
            return fail_input(error,
                              "no token \"%s\" stands for the byte 0x%02X; a byte-level "
                              "vocabulary has one for each of the 256",
                              spelling, byte);
    }
    return true;
}

Bpe *bpe_new(json_t *vocabulary, Error *error) {
    Bpe *bpe = memory_new(1, sizeof *bpe);
    bpe->vocabulary = json_incref(vocabulary);
    bpe->size = (int32_t)json_object_size(vocabulary);
    bpe->spellings = memory_new((size_t)bpe->size, sizeof *bpe->spellings);
    resize_merges(bpe, 2);
    if (index_spellings(bpe, error) && index_bytes(bpe, error))
        return bpe;
    bpe_free(bpe);
    return NULL;
}

void bpe_free(Bpe *bpe) {
    if (!bpe)
        return;
    json_decref(bpe->vocabulary);
    free(bpe->spellings);
    free(bpe->merges);
    free(bpe->slots);
    free(bpe);
}

static bool find_for_merge(const Bpe *bpe, const char *spelling, int32_t *id, Error *error) {
    *id = bpe_find(bpe, spelling);
    return *id != NONE ||
           fail_input(error,
                      "\"%.100s\" is not in the vocabulary; use the two files of one tokenizer",
                      spelling);
}

bool bpe_add_merge(Bpe *bpe, const char *left, const char *right, Error *error) {
    Merge merge;
    char *joined = string_format("%s%s", left, right);
    bool ok = find_for_merge(bpe, left, &merge.left, error) &&
              find_for_merge(bpe, right, &merge.right, error) &&
              find_for_merge(bpe, joined, &merge.result, error);
    free(joined);
    if (!ok)
        return false;
    if ((size_t)bpe->merge_count == bpe->slot_count / 2)
        resize_merges(bpe, 2 * bpe->slot_count);
    // A repeated pair takes its later rank, as in GPT-NeoX and Hugging Face.
    *find_slot(bpe, merge.left, merge.right) = bpe->merge_count;
    bpe->merges[bpe->merge_count++] = merge;
    return true;
}

int32_t bpe_size(const Bpe *bpe) {
    return bpe->size;
}

int32_t bpe_unmade_count(const Bpe *bpe) {
    return (int32_t)max_i64(bpe->size - BYTE_COUNT - bpe->merge_count, 0);
}

int32_t bpe_find(const Bpe *bpe, const char *spelling) {
    const json_t *id = json_object_get(bpe->vocabulary, spelling);
    return id ? (int32_t)json_integer_value(id) : NONE;
}

const char *bpe_spelling(const Bpe *bpe, int32_t id) {
    return bpe->spellings[id];
}

void bpe_append_bytes(const Bpe *bpe, int32_t id, Text *text) {
    for (const uint8_t *next = (const uint8_t *)bpe->spellings[id]; *next;) {
        int32_t character;
        size_t width = (size_t)utf8proc_iterate(next, -1, &character);
        if (character < SPELLING_COUNT && bpe->spelled_bytes[character] != NONE)
            text_append(text, &(uint8_t){(uint8_t)bpe->spelled_bytes[character]}, 1);
        else // a special token may be spelled with any character
            text_append(text, next, width);
        next += width;
    }
}

json_t *bpe_to_json(const Bpe *bpe) {
    json_t *merges = json_array();
    for (int32_t rank = 0; rank < bpe->merge_count; rank++)
        json_array_append_new(merges, json_sprintf("%s %s", bpe->spellings[bpe->merges[rank].left],
                                                   bpe->spellings[bpe->merges[rank].right]));
    return json_pack("{ss sO so}", "type", "BPE", "vocab", bpe->vocabulary, "merges", merges);
}

// A word being merged: a linked list of symbols, each at the position of its first byte, and a heap
// of the pairs that could merge. A pair stays in the heap after a neighbour's merge has spoiled it.
typedef struct {
    int32_t previous, next;
} Link;

typedef struct {
    const Bpe *bpe;
    int32_t *ids; // NONE once merged into the symbol before
    Link *links;
    uint64_t *heap; // rank << 32 | position, so the best merge comes first, leftmost on ties
    size_t heap_size;
} Word;

static void push_pair(Word *word, int32_t position) {
    if (position == NONE || word->links[position].next == NONE)
        return;
    int32_t rank =
        *find_slot(word->bpe, word->ids[position], word->ids[word->links[position].next]);
    if (rank == NONE)
        return;
    uint64_t pair = (uint64_t)rank << 32 | (uint64_t)position;
    size_t hole = word->heap_size++;
    for (; hole > 0 && word->heap[(hole - 1) / 2] > pair; hole = (hole - 1) / 2)
        word->heap[hole] = word->heap[(hole - 1) / 2];
    word->heap[hole] = pair;
}

static uint64_t pop_pair(Word *word) {
    uint64_t *heap = word->heap, best = heap[0], last = heap[--word->heap_size];
    size_t hole = 0;
    for (size_t child = 1; child < word->heap_size; hole = child, child = 2 * hole + 1) {
        child += child + 1 < word->heap_size && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return best;
}

static size_t merge_word(Word *word, const char *bytes, int32_t length) {
    int32_t *ids = word->ids;
    Link *links = word->links;
    for (int32_t i = 0; i < length; i++) {
        ids[i] = word->bpe->byte_ids[(uint8_t)bytes[i]];
        links[i] = (Link){i > 0 ? i - 1 : NONE, i + 1 < length ? i + 1 : NONE};
    }
    for (int32_t i = 0; i < length; i++)
        push_pair(word, i);
    while (word->heap_size > 0) {
        uint64_t pair = pop_pair(word);
        const Merge *merge = &word->bpe->merges[pair >> 32];
        int32_t left = (int32_t)(pair & UINT32_MAX), right = links[left].next;
        if (ids[left] != merge->left || right == NONE || ids[right] != merge->right)
            continue;
        ids[left] = merge->result;
        ids[right] = NONE;
        links[left].next = links[right].next;
        if (links[left].next != NONE)
            links[links[left].next].previous = left;
        push_pair(word, links[left].previous);
        push_pair(word, left);
    }
    size_t count = 0;
    for (int32_t i = 0; i < length; i++)
        if (ids[i] != NONE)
            ids[count++] = ids[i];
    return count;
}

bool bpe_encode_word(const Bpe *bpe, const char *word, size_t length, int32_t *ids, size_t *count,
                     Error *error) {
    // The heap starts with fewer pairs than bytes, and each merge adds at most one.
    if (length <= SHORT_WORD) {
        Link links[SHORT_WORD];
        uint64_t heap[2 * SHORT_WORD];
        *count = merge_word(&(Word){bpe, ids, links, heap}, word, (int32_t)length);
        return true;
    }
    if (length > INT32_MAX)
        return fail_input(error, "a word is longer than 2 GiB");
    Link *links = memory_new_large(length, sizeof *links, "a very long word", error);
    uint64_t *heap = memory_new_large(2 * length, sizeof *heap, "a very long word", error);
    bool ok = links && heap;
    if (ok)
        *count = merge_word(&(Word){bpe, ids, links, heap}, word, (int32_t)length);
    free(links);
    free(heap);
    return ok;
}
