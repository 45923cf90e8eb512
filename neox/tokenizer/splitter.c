#include "tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/memory.h"

// Unicode's White_Space. PCRE2's own \s also holds U+180E, which Hugging Face's does not.
#define SPACE "\\t-\\r\\x{85}\\p{Z}"

static const char pattern[] = " ?\\p{L}+| ?\\p{N}+|'(?:[stmd]|re|ve|ll)| ?[^" SPACE "\\p{L}\\p{N}]+"
                              "|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+";

struct Splitter {
    pcre2_code *code;
    pcre2_match_data *match;
};

Splitter *splitter_new(void) {
    Splitter *splitter = memory_new(1, sizeof *splitter);
    int status;
    PCRE2_SIZE offset;
    splitter->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                   PCRE2_UTF | PCRE2_ANCHORED, &status, &offset, NULL);
    // A failure of these shows in splitter_next, and without the JIT PCRE2 interprets instead.
    pcre2_jit_compile(splitter->code, PCRE2_JIT_COMPLETE);
    splitter->match = pcre2_match_data_create(1, NULL);
    return splitter;
}

void splitter_free(Splitter *splitter) {
    pcre2_match_data_free(splitter->match);
    pcre2_code_free(splitter->code);
    free(splitter);
}

bool splitter_next(Splitter *splitter, const char *text, size_t length, size_t *word_length,
                   Error *error) {
    int status = pcre2_match(splitter->code, (PCRE2_SPTR)text, length, 0, PCRE2_NO_UTF_CHECK,
                             splitter->match, NULL);
    if (status < 0) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(status, reason, sizeof reason);
        return fail_run(error, "PCRE2 cannot split the text into words: %s", reason);
    }
    *word_length = pcre2_get_ovector_pointer(splitter->match)[1];
    return true;
}

static bool is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

static bool ends_in_visible_character(const uint8_t *text, size_t length) {
    size_t start = length - 1;
    while (start > 0 && length - start < 4 && (text[start] & 0xC0) == 0x80)
        start--;
    int32_t character;
    return utf8proc_iterate(text + start, (utf8proc_ssize_t)(length - start), &character) > 0 &&
           !is_space(character);
}

// No word goes on from something visible into white space, and the pattern never looks back.
size_t splitter_last_cut(const char *text, size_t length) {
    for (size_t cut = length; cut-- > 1;)
        if ((text[cut] == ' ' || text[cut] == '\n') &&
            ends_in_visible_character((const uint8_t *)text, cut))
            return cut;
    return 0;
}
