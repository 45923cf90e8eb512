#include "tokenizer/encode/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tokenizer/unicode.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define PREFIX "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define OTHERS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s+(?!\\S)|\\s+"
#define LINES "\\s*[\\r\\n]+|" SPACES

const char gpt2_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" OTHERS "|" SPACES;
const char llama3_pattern[] =
    CONTRACTIONS "|" PREFIX "\\p{L}+|\\p{N}{1,3}|" OTHERS "[\\r\\n]*|" LINES;
const char qwen2_pattern[] = CONTRACTIONS "|" PREFIX "\\p{L}+|\\p{N}|" OTHERS "[\\r\\n]*|" LINES;
const char cl100k_pattern[] =
    CONTRACTIONS "|" PREFIX "\\p{L}+|\\p{N}{1,3}|" OTHERS "[\\r\\n]*|\\s++\\z|" LINES;
const char o200k_pattern[] =
    PREFIX UPPER "*" LOWER "+" CONTRACTIONS "?|" PREFIX UPPER "+" LOWER "*" CONTRACTIONS
                 "?|\\p{N}{1,3}|" OTHERS "[\\r\\n/]*|" LINES;
const char digit_pattern[] = "\\p{N}", digits_pattern[] = "\\p{N}+";
static const char tekken_pattern[] =
    PREFIX UPPER "*" LOWER "+|" PREFIX UPPER "+" LOWER "*|\\p{N}|" OTHERS "[\\r\\n/]*|" LINES;

typedef struct {
    const char *source;
    Splitter splitter;
} KnownPattern;

static const KnownPattern known_patterns[] = {
    {gpt2_pattern, SPLITTER_GPT2},   {llama3_pattern, SPLITTER_LLAMA3},
    {qwen2_pattern, SPLITTER_QWEN2}, {cl100k_pattern, SPLITTER_CL100K},
    {o200k_pattern, SPLITTER_NONE},  {tekken_pattern, SPLITTER_NONE},
};

// Unicode's White_Space and the rest, for use inside brackets. PCRE2's own \s also holds U+180E.
static const char white_space[] = "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}"
                                  "\\x{2029}\\x{202f}\\x{205f}\\x{3000}";
static const char not_white_space[] =
    "\\x00-\\x08\\x0e-\\x1f!-\\x{84}\\x{86}-\\x{9f}\\x{a1}-\\x{167f}\\x{1681}-\\x{1fff}"
    "\\x{200b}-\\x{2027}\\x{202a}-\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}"
    "\\x{3001}-\\x{10ffff}";

enum {
    LONGEST_PATTERN = 64 << 10,
    JIT_STACK_LIMIT = 64 << 20,
};

struct Pattern {
    char *source;
    pcre2_code *code;
    const KnownPattern *known; // or NULL
};

typedef struct {
    const char *next;
    int depth; // of brackets
    Text output;
} Translation;

static bool refuse(const char *construct, int length, Error *error) {
    return fail_input(error, "%.*s in a split pattern is not supported", length, construct);
}

// \p{Han} means the script to Oniguruma, and its extensions as well to PCRE2.
static bool translate_property(Translation *translation, Error *error) {
    const char *escape = translation->next, *end = strchr(escape, '}');
    if (escape[2] != '{' || !end)
        return refuse(escape, 2, error);
    int length = (int)(end - escape) - 3;
    text_printf(&translation->output, "%.3s%s%.*s}", escape, length > 2 ? "sc=" : "", length,
                escape + 3);
    translation->next = end + 1;
    return true;
}

static bool translate_escape(Translation *translation, Error *error) {
    static const char hexadecimal[] = "0123456789abcdefABCDEF";
    const char *escape = translation->next;
    char letter = escape[1];
    Text *output = &translation->output;
    if (letter == 'p' || letter == 'P')
        return translate_property(translation, error);
    if (letter == 'u' && strspn(escape + 2, hexadecimal) >= 4) {
        text_printf(output, "\\x{%.4s}", escape + 2);
        translation->next += 4;
    } else if (letter == 's' || letter == 'S') {
        text_printf(output, translation->depth > 0 ? "%s" : "[%s]",
                    letter == 's' ? white_space : not_white_space);
    } else if (letter == 'd' || letter == 'D') {
        text_printf(output, "\\%c{Nd}", letter == 'd' ? 'p' : 'P');
    } else if (letter && (!isalnum((uint8_t)letter) || strchr("rntfAz", letter) ||
                          (letter == 'x' && escape[2] && strchr("{01234567", escape[2])))) {
        text_append(output, escape, 2);
    } else {
        return refuse(escape, 2, error);
    }
    translation->next += 2;
    return true;
}

// Oniguruma nests brackets, and means their union.
static bool translate_bracket(Translation *translation, Error *error) {
    const char *next = translation->next;
    bool opens = *next == '[', is_inner = translation->depth > (opens ? 0 : 1);
    if (opens && (next[1] == ']' || next[1] == ':' || (next[1] == '^' && is_inner)))
        return refuse(next, 2, error);
    if (string_starts_with(next, "[^]") || (is_inner && next[1] == '-'))
        return refuse(next, 2 + opens, error);
    if (!is_inner)
        text_append(&translation->output, next, 1);
    translation->depth += opens ? 1 : translation->depth > 0 ? -1 : 0;
    translation->next++;
    return true;
}

static bool check_operator(const char *next, Error *error) {
    static const char *const groups[] = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?i:"};
    if (string_starts_with(next, "(?")) {
        for (size_t i = 0; i < COUNT_OF(groups); i++)
            if (string_starts_with(next, groups[i]))
                return true;
        return refuse(next, 3, error);
    }
    // To Oniguruma, {1,3}+ repeats a repeat, and {3}? makes one optional.
    size_t digits = *next == '{' ? strspn(next + 1, "0123456789,") : 0;
    if (digits > 0 && next[digits + 1] == '}' &&
        (next[1] == ',' || next[digits + 2] == '+' || next[digits + 2] == '?'))
        return refuse(next, (int)digits + 3, error);
    return !string_starts_with(next, "(*") || refuse(next, 2, error);
}

static bool translate(Translation *translation, Error *error) {
    for (bool ok = true; *translation->next;) {
        const char *next = translation->next;
        if (*next == '\\') {
            ok = translate_escape(translation, error);
        } else if (*next == '[' || *next == ']') {
            ok = translate_bracket(translation, error);
        } else {
            ok = translation->depth == 0
                     ? check_operator(next, error)
                     : !string_starts_with(next, "&&") || refuse(next, 2, error);
            text_append(&translation->output, translation->next++, 1);
        }
        if (!ok)
            return false;
    }
    return true;
}

static bool compile(Pattern *pattern, Error *error) {
    Translation translation = {pattern->source};
    text_printf(&translation.output, "(*LF)");
    bool ok = translate(&translation, error);
    int status = 0;
    PCRE2_SIZE offset;
    uint32_t options = PCRE2_UTF | PCRE2_MULTILINE | (pattern->known ? PCRE2_ANCHORED : 0);
    if (ok)
        pattern->code = pcre2_compile((PCRE2_SPTR)translation.output.data, PCRE2_ZERO_TERMINATED,
                                      options, &status, &offset, NULL);
    text_free(&translation.output);
    if (!ok)
        return false;
    if (!pattern->code) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(status, reason, sizeof reason);
        return fail_input(error, "PCRE2 cannot read the split pattern: %s", reason);
    }
    uint32_t matches_nothing = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing)
        return fail_input(error, "a split pattern that can match no text is not supported");
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); // without it PCRE2 interprets
    return true;
}

Pattern *pattern_new(Slice source, Error *error) {
    if (source.length > LONGEST_PATTERN || memchr(source.data, '\0', source.length)) {
        error_set(error, ERROR_INPUT, "a split pattern may have up to %s, and no zero byte",
                  label_bytes(LONGEST_PATTERN).text);
        return NULL;
    }
    Pattern *pattern = memory_new(1, sizeof *pattern);
    pattern->source = string_format("%.*s", (int)source.length, source.data);
    for (size_t i = 0; i < COUNT_OF(known_patterns); i++)
        if (slice_is(source, known_patterns[i].source))
            pattern->known = &known_patterns[i];
    if (compile(pattern, error))
        return pattern;
    pattern_free(pattern);
    return NULL;
}

Pattern *pattern_new_literal(Slice string, Error *error) {
    Text source = {0};
    text_append(&source, "", 0);
    for (size_t i = 0; i < string.length; i += unicode_width(string.data[i]))
        text_printf(&source, "\\x{%x}", (unsigned)unicode_read(string.data + i));
    Pattern *pattern = pattern_new(slice_of_text(&source), error);
    text_free(&source);
    return pattern;
}

void pattern_free(Pattern *pattern) {
    if (!pattern)
        return;
    pcre2_code_free(pattern->code);
    free(pattern->source);
    free(pattern);
}

const char *pattern_source(const Pattern *pattern) {
    return pattern->source;
}

Splitter pattern_splitter(const Pattern *pattern) {
    return pattern->known ? pattern->known->splitter : SPLITTER_NONE;
}

bool pattern_is_known(const Pattern *pattern) {
    return pattern->known != NULL;
}

struct Matcher {
    const Pattern *pattern;
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
    Slice text;
    bool has_categories; // the pattern asks for some
    bool is_checked;     // the text, for recent characters; most texts never come to PCRE2
    Text disguised;
};

Matcher *matcher_new(const Pattern *pattern) {
    Matcher *matcher = memory_new(1, sizeof *matcher);
    // If one of these fails, matcher_find says so.
    *matcher =
        (Matcher){pattern, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL),
                  pcre2_jit_stack_create(32 << 10, JIT_STACK_LIMIT, NULL)};
    pcre2_jit_stack_assign(matcher->context, NULL, matcher->stack);
    if (pattern->known) // the limit is for patterns that run away, and would stop a huge word
        pcre2_set_match_limit(matcher->context, UINT32_MAX);
    matcher->has_categories =
        strcasestr(pattern->source, "\\p") || strcasestr(pattern->source, "\\d");
    return matcher;
}

void matcher_free(Matcher *matcher) {
    if (!matcher)
        return;
    pcre2_jit_stack_free(matcher->stack);
    pcre2_match_context_free(matcher->context);
    pcre2_match_data_free(matcher->match);
    text_free(&matcher->disguised);
    free(matcher);
}

void matcher_start(Matcher *matcher, Slice text) {
    matcher->text = text;
    matcher->is_checked = !matcher->has_categories;
}

static void disguise_recent_characters(Matcher *matcher) {
    matcher->is_checked = true;
    if (unicode_search(matcher->text, 0, TRAIT_RECENT) == matcher->text.length)
        return;
    matcher->disguised.length = 0;
    text_append_slice(&matcher->disguised, matcher->text);
    unicode_disguise_recent(matcher->disguised.data, matcher->disguised.length);
    matcher->text = text_pad(&matcher->disguised);
}

bool matcher_find(Matcher *matcher, size_t position, size_t *begin, size_t *end, Error *error) {
    if (!matcher->is_checked)
        disguise_recent_characters(matcher);
    int status =
        pcre2_match(matcher->pattern->code, (PCRE2_SPTR)matcher->text.data, matcher->text.length,
                    position, PCRE2_NO_UTF_CHECK, matcher->match, matcher->context);
    if (status == PCRE2_ERROR_NOMATCH) {
        *begin = *end = matcher->text.length;
        return true;
    }
    if (status < 0) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(status, reason, sizeof reason);
        return fail_run(error, "PCRE2 cannot split the text into words: %s", reason);
    }
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->match);
    *begin = bounds[0];
    *end = bounds[1];
    return true;
}
