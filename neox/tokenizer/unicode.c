#include "tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "tokenizer/unicode_changes.h"

enum {
    LONGEST_DECOMPOSITION = 32, // the record is 18 characters
    SHORT_RUN = 8 * LONGEST_DECOMPOSITION,
    CHARACTER_BITS = 21,
};

static const utf8proc_option_t form_options[FORM_COUNT] = {
    [FORM_NFC] = UTF8PROC_STABLE | UTF8PROC_COMPOSE,
    [FORM_NFD] = UTF8PROC_STABLE | UTF8PROC_DECOMPOSE,
    [FORM_NFKC] = UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT,
    [FORM_NFKD] = UTF8PROC_STABLE | UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT,
};

_Atomic uint16_t unicode_trait_table[UNICODE_TABLE_SIZE];

static int compare_with_range(const void *key, const void *element) {
    int32_t character = *(const int32_t *)key;
    const CharacterRange *range = element;
    return (character > range->last) - (character < range->first);
}

static const CharacterRange *find_recent(int32_t character) {
    return bsearch(&character, recent_characters, COUNT_OF(recent_characters),
                   sizeof(CharacterRange), compare_with_range);
}

static bool is_inert(int32_t character) {
    return bsearch(&character, inert_characters, COUNT_OF(inert_characters), sizeof(CharacterRange),
                   compare_with_range) != NULL;
}

static utf8proc_category_t category_of(int32_t character) {
    const CharacterRange *recent = find_recent(character);
    return utf8proc_category(recent ? recent->stand_in : character);
}

static bool is_between(int32_t value, int32_t first, int32_t last) {
    return value >= first && value <= last;
}

static size_t decompose(int32_t character, NormalForm form, int32_t *parts) {
    return (size_t)utf8proc_decompose_char(character, parts, LONGEST_DECOMPOSITION,
                                           form_options[form], NULL);
}

static size_t compose(int32_t *characters, size_t count, NormalForm form) {
    return (size_t)utf8proc_normalize_utf32(characters, (utf8proc_ssize_t)count,
                                            form_options[form]);
}

static unsigned find_instability(int32_t character) {
    // Only marks, and Hangul's vowels and final consonants, join what comes before them.
    bool joins =
        is_between(utf8proc_category(character), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) ||
        is_between(character, 0x1160, 0x11FF);
    int32_t parts[LONGEST_DECOMPOSITION];
    if (!joins && decompose(character, FORM_NFKD, parts) == 1 && parts[0] == character)
        return 0;
    if (is_inert(character))
        return 0;
    unsigned traits = 0;
    for (NormalForm form = 0; form < FORM_COUNT; form++)
        if (joins || compose(parts, decompose(character, form, parts), form) != 1 ||
            parts[0] != character)
            traits |= TRAIT_UNSTABLE << form;
    return traits;
}

unsigned unicode_find_traits(int32_t character) {
    const CharacterRange *recent = find_recent(character);
    utf8proc_category_t category = utf8proc_category(recent ? recent->stand_in : character);
    unsigned traits = TRAIT_KNOWN | find_instability(character) | (recent ? TRAIT_RECENT : 0);
    if (is_between(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO))
        traits |= TRAIT_LETTER;
    if (is_between(category, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO))
        traits |= TRAIT_NUMBER;
    if (is_between(category, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP) ||
        is_between(character, '\t', '\r') || character == 0x85)
        traits |= TRAIT_SPACE;
    if (character < UNICODE_TABLE_SIZE)
        atomic_store_explicit(&unicode_trait_table[character], traits, memory_order_relaxed);
    return traits;
}

void unicode_append(Text *text, int32_t character) {
    uint8_t encoded[4];
    text_append(text, encoded, (size_t)utf8proc_encode_char(character, encoded));
}

bool unicode_is_punctuation(int32_t character) {
    return is_between(category_of(character), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool unicode_is_word_character(int32_t character) {
    utf8proc_category_t category = category_of(character);
    bool is_joiner = is_between(character, 0x200C, 0x200D);
    bool is_enclosed_letter =
        is_between(character, 0x24B6, 0x24E9) || is_between(character, 0x1F130, 0x1F149) ||
        is_between(character, 0x1F150, 0x1F169) || is_between(character, 0x1F170, 0x1F189);
    return is_between(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

size_t unicode_search(Slice text, size_t position, unsigned traits) {
    while (position < text.length) {
        const char *next = text.data + position;
        if ((uint8_t)*next < 0x80) {
            uint64_t beyond_ascii = bytes_mask(bytes_load(next) >= 0x80);
            position += beyond_ascii ? (size_t)__builtin_ctzll(beyond_ascii) : sizeof(ByteVector);
        } else if (unicode_traits(unicode_read(next)) & traits) {
            return position;
        } else {
            position += unicode_width(*next);
        }
    }
    return text.length;
}

void unicode_disguise_recent(char *text, size_t length) {
    for (size_t i = 0; i < length; i += unicode_width(text[i])) {
        int32_t character = unicode_read(text + i);
        if (unicode_traits(character) & TRAIT_RECENT)
            utf8proc_encode_char(find_recent(character)->stand_in, (uint8_t *)text + i);
    }
}

static uint64_t combining_class(int32_t character) {
    return (uint64_t)utf8proc_get_property(character)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

// utf8proc's own sorting is quadratic, and a text may pile a million marks on one letter.
static void sort_marks(int32_t *marks, size_t count) {
    uint64_t *keys = memory_new(count, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = combining_class(marks[i]) << 56 | i << CHARACTER_BITS | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1 << CHARACTER_BITS) - 1));
    free(keys);
}

static void append_normalized(Text *text, Slice run, NormalForm form) {
    int32_t few[SHORT_RUN];
    size_t needed = LONGEST_DECOMPOSITION, count = 0;
    for (size_t i = 0; i < run.length; i += unicode_width(run.data[i]))
        needed += decompose(unicode_read(run.data + i), form, few);
    int32_t *characters = needed <= SHORT_RUN ? few : memory_new(needed, sizeof *characters);
    for (size_t i = 0; i < run.length; i += unicode_width(run.data[i]))
        count += decompose(unicode_read(run.data + i), form, characters + count);
    for (size_t begin = 0, end; begin < count; begin = end + 1) {
        for (end = begin; end < count && combining_class(characters[end]) > 0;)
            end++;
        if (end - begin > 1)
            sort_marks(characters + begin, end - begin);
    }
    count = compose(characters, count, form);
    for (size_t i = 0; i < count; i++)
        unicode_append(text, characters[i]);
    if (characters != few)
        free(characters);
}

// Only each run of unstable characters, with the one before it, goes through utf8proc.
Slice unicode_normalize(Slice text, NormalForm form, Text *buffer) {
    unsigned unstable = TRAIT_UNSTABLE << form;
    size_t done = 0;
    buffer->length = 0;
    for (size_t end; (end = unicode_search(text, done, unstable)) < text.length; done = end) {
        size_t begin = end > done ? unicode_back(text.data, end) : end;
        if (is_inert(unicode_read(text.data + begin)))
            begin = end;
        while (end < text.length && unicode_traits(unicode_read(text.data + end)) & unstable)
            end += unicode_width(text.data[end]);
        text_append_slice(buffer, slice_between(text, done, begin));
        append_normalized(buffer, slice_between(text, begin, end), form);
    }
    if (done == 0)
        return text;
    text_append_slice(buffer, slice_between(text, done, text.length));
    return text_pad(buffer);
}
