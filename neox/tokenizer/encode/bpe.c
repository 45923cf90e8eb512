#include "tokenizer/encode/bpe.h"

#include <stdlib.h>

#include "base/huge_pages.h"
#include "base/memory.h"
#include "tokenizer/encode/merging.h"
#include "tokenizer/unicode.h"

enum {
    MAX_MERGES = 1 << 22,
    LONGEST_RANKED_TOKEN = 4096, // bytes; finding its pairs takes the square of this
    LONGEST_WHOLE_WORD = 8192,   // bytes of a token that is taken without merging
};

static int32_t character_symbol(const Bpe *bpe, Slice character) {
    int32_t id = vocabulary_find_ordinary(bpe->vocabulary, character);
    return id != NO_TOKEN ? id : VOCABULARY_LIMIT + unicode_read(character.data);
}

static void put_merge(Bpe *bpe, Merge *slot, Merge merge) {
    size_t hash = merge_hash(bpe, merge.left, merge.right);
    bpe->filter[hash / 8] |= 1 << hash % 8;
    *slot = merge;
    if ((merge.left | merge.right) < DENSE_IDS)
        bpe->dense[merge.left][merge.right] =
            (DenseMerge){NO_RANK - (int32_t)merge.rank, merge.result};
}

static size_t table_size(const Bpe *bpe) {
    return ((sizeof *bpe->slots + sizeof *bpe->filter) << bpe->slot_bits) +
           DENSE_IDS * sizeof *bpe->dense;
}

static void resize_slots(Bpe *bpe, int slot_bits) {
    Merge *merges = bpe_list_merges(bpe);
    size_t slot_count = (size_t)1 << slot_bits;
    bpe_close(bpe);
    bpe->slot_bits = slot_bits;
    bpe->slots = huge_pages_new(table_size(bpe));
    if (!bpe->slots)
        abort(); // as memory_new does
    bpe->filter = (uint8_t *)(bpe->slots + slot_count);
    bpe->dense = (void *)(bpe->filter + slot_count);
    for (size_t i = 0; i < slot_count; i++)
        bpe->slots[i] = (Merge){.rank = NO_RANK};
    for (size_t i = 0; i < bpe->merge_count; i++)
        put_merge(bpe, merge_slot(bpe, merges[i].left, merges[i].right), merges[i]);
    free(merges);
}

void bpe_open(Bpe *bpe, const Vocabulary *vocabulary, BpeOptions options) {
    *bpe = (Bpe){vocabulary, options};
    Text spelling = {0};
    for (int byte = 0; byte < BYTE_COUNT; byte++) {
        spelling.length = 0;
        unicode_append(&spelling, options.byte_level ? byte_spelling((uint8_t)byte) : byte);
        bpe->byte_symbols[byte] = character_symbol(bpe, slice_of_text(&spelling));
        Label fallback = fallback_spelling((uint8_t)byte);
        bpe->fallback_ids[byte] =
            options.byte_fallback ? vocabulary_find(vocabulary, slice_of(fallback.text)) : NO_TOKEN;
    }
    text_free(&spelling);
    int slot_bits = 8; // most tokens are made by one merge
    while (1 << slot_bits < 2 * vocabulary->count)
        slot_bits++;
    resize_slots(bpe, slot_bits);
}

void bpe_close(Bpe *bpe) {
    huge_pages_free(bpe->slots, table_size(bpe));
}

bool bpe_covers_all_text(const Bpe *bpe) {
    for (int byte = 0; byte < BYTE_COUNT; byte++) {
        bool has_token =
            bpe->byte_symbols[byte] < VOCABULARY_LIMIT && (bpe->options.byte_level || byte < 0x80);
        if (byte_occurs_in_utf8((uint8_t)byte) && !has_token && bpe->fallback_ids[byte] == NO_TOKEN)
            return false;
    }
    return true;
}

Merge *bpe_list_merges(const Bpe *bpe) {
    Merge *merges = memory_new(bpe->merge_count, sizeof *merges);
    for (size_t slot = 0, count = 0; count < bpe->merge_count; slot++)
        if (bpe->slots[slot].rank != NO_RANK)
            merges[count++] = bpe->slots[slot];
    return merges;
}

// A repeated pair takes its later rank, as in GPT-NeoX and Hugging Face.
static bool insert(Bpe *bpe, Merge merge, Error *error) {
    if (bpe->merge_count == MAX_MERGES || merge.rank >= MAX_MERGES)
        return fail_input(error, "there are more merges than the limit of %s",
                          label_count(MAX_MERGES).text);
    if (2 * bpe->merge_count >= (size_t)1 << bpe->slot_bits)
        resize_slots(bpe, bpe->slot_bits + 1);
    Merge *slot = merge_slot(bpe, merge.left, merge.right);
    bpe->merge_count += slot->rank == NO_RANK;
    put_merge(bpe, slot, merge);
    return true;
}

bool bpe_add_merge_of_ids(Bpe *bpe, Merge merge, Error *error) {
    merge.rank = bpe->next_rank++;
    return insert(bpe, merge, error);
}

static bool find_for_merge(const Bpe *bpe, Slice spelling, int32_t *id, Error *error) {
    *id = vocabulary_find_ordinary(bpe->vocabulary, spelling);
    return *id != NO_TOKEN ||
           fail_input(error, "\"%.*s\" is not in the vocabulary; use the files of one tokenizer",
                      SLICE_SHOWN(spelling));
}

bool bpe_add_merge(Bpe *bpe, Slice left, Slice right, Error *error) {
    if (left.length == 0 || right.length == 0)
        return fail_input(error, "a merge needs two tokens");
    Merge merge = {0};
    Text joined = {0};
    text_append_slice(&joined, left);
    text_append_slice(&joined, right);
    bool ok = find_for_merge(bpe, left, &merge.left, error) &&
              find_for_merge(bpe, right, &merge.right, error) &&
              find_for_merge(bpe, slice_of_text(&joined), &merge.result, error);
    text_free(&joined);
    return ok && bpe_add_merge_of_ids(bpe, merge, error);
}

static int32_t part_symbol(const Bpe *bpe, Slice part) {
    return part.length == unicode_width(part.data[0])
               ? character_symbol(bpe, part)
               : vocabulary_find_ordinary(bpe->vocabulary, part);
}

bool bpe_add_ranked_token(Bpe *bpe, int32_t id, uint32_t rank, Error *error) {
    Slice token = vocabulary_spelling(bpe->vocabulary, id);
    if (token.length > LONGEST_RANKED_TOKEN)
        return fail_input(error, "token %d is longer than the limit of %d bytes", id,
                          LONGEST_RANKED_TOKEN);
    for (size_t cut = 1; cut < token.length; cut++) {
        if (is_trail_byte(token.data[cut]))
            continue;
        int32_t left = part_symbol(bpe, slice_between(token, 0, cut));
        int32_t right =
            left == NO_TOKEN ? NO_TOKEN : part_symbol(bpe, slice_between(token, cut, token.length));
        if (right != NO_TOKEN && !insert(bpe, (Merge){left, right, rank, id}, error))
            return false;
    }
    return true;
}

static int32_t find_whole_word(const Bpe *bpe, Slice word) {
    if (!bpe->options.byte_level)
        return vocabulary_find_ordinary(bpe->vocabulary, word);
    if (word.length > LONGEST_WHOLE_WORD)
        return NO_TOKEN;
    char spelling[2 * LONGEST_WHOLE_WORD];
    size_t length = 0;
    for (size_t i = 0; i < word.length; i++) {
        int32_t character = byte_spelling((uint8_t)word.data[i]);
        if (character >= 0x80)
            spelling[length++] = (char)(0xC0 | character >> 6);
        spelling[length++] = (char)(character >= 0x80 ? 0x80 | (character & 0x3F) : character);
    }
    return vocabulary_find_ordinary(bpe->vocabulary, (Slice){spelling, length});
}

// Returns how many there are, and says whether the vocabulary lacks any.
static size_t start_symbols(const Bpe *bpe, Slice word, int32_t *symbols, bool *lacks) {
    size_t count = 0;
    int32_t all = 0;
    for (size_t i = 0, width; i < word.length; i += width) {
        uint8_t byte = (uint8_t)word.data[i];
        width = bpe->options.byte_level ? 1 : unicode_width(word.data[i]);
        all |= symbols[count++] = width == 1 ? bpe->byte_symbols[byte]
                                             : character_symbol(bpe, (Slice){word.data + i, width});
    }
    *lacks = all >= VOCABULARY_LIMIT;
    return count;
}

// Writes the fallback tokens of a character and returns their number, or 0 if one is missing.
static size_t fall_back_on_bytes(const Bpe *bpe, int32_t character, int32_t *ids, Text *scratch) {
    scratch->length = 0;
    unicode_append(scratch, character);
    for (size_t i = 0; i < scratch->length; i++)
        if ((ids[i] = bpe->fallback_ids[(uint8_t)scratch->data[i]]) == NO_TOKEN)
            return 0;
    return scratch->length;
}

// Replaces the symbols that are no ids. They are first moved to the end of the room, where what is
// written cannot catch up with them.
static size_t fall_back(const Bpe *bpe, int32_t *ids, size_t count, size_t room) {
    const BpeOptions *options = &bpe->options;
    const int32_t *symbols = memmove(ids + room - count, ids, count * sizeof *ids);
    Text scratch = {0};
    size_t written = 0;
    bool owes_unknown = false; // Hugging Face writes it only when an id or the end comes
    for (size_t i = 0; i < count; i++) {
        int32_t symbol = symbols[i], bytes[4];
        if (symbol < VOCABULARY_LIMIT) {
            if (owes_unknown)
                ids[written++] = options->unknown;
            ids[written++] = symbol;
            owes_unknown = false;
            continue;
        }
        size_t byte_count = fall_back_on_bytes(bpe, symbol - VOCABULARY_LIMIT, bytes, &scratch);
        for (size_t k = 0; k < byte_count; k++)
            ids[written++] = bytes[k];
        if (byte_count == 0 && options->unknown != NO_TOKEN) {
            if (owes_unknown && !options->fuse_unknown)
                ids[written++] = options->unknown;
            owes_unknown = true;
        }
    }
    if (owes_unknown)
        ids[written++] = options->unknown;
    text_free(&scratch);
    return written;
}

// Gives a word the symbols that merging starts from, and says whether some of them are no ids.
static bool start_word(const Bpe *bpe, BpeWord *word) {
    word->count = 1;
    if (bpe->options.whole_words && (word->ids[0] = find_whole_word(bpe, word->text)) != NO_TOKEN)
        return false;
    bool lacks;
    word->count = start_symbols(bpe, word->text, word->ids, &lacks);
    if (!lacks || bpe->options.falls_back_last)
        return lacks;
    word->count = fall_back(bpe, word->ids, word->count, word->text.length);
    return false;
}

bool bpe_encode_words(const Bpe *bpe, BpeWord *words, size_t count, Error *error) {
    bool lacks[BPE_GROUP];
    for (size_t i = 0; i < count; i++)
        lacks[i] = start_word(bpe, &words[i]);
    if (!merge_words(bpe, words, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (lacks[i])
            words[i].count = fall_back(bpe, words[i].ids, words[i].count, words[i].text.length);
    return true;
}
