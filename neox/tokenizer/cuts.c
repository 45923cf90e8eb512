#include "tokenizer/cuts.h"

#include <utf8proc.h>

#include "tokenizer/internal.h"

static uint8_t first_byte(Slice text) {
    return slice_starts_with(text, slice_of(SPACE_MARKER)) ? ' ' : (uint8_t)text.data[0];
}

static uint8_t last_byte(Slice text) {
    return slice_ends_with(text, slice_of(SPACE_MARKER)) ? ' '
                                                         : (uint8_t)text.data[text.length - 1];
}

static void tie_within(Cuts *cuts, Slice token) {
    for (size_t i = 1; i < token.length; i++)
        if (!is_trail_byte(token.data[i]))
            cuts->tied[last_byte(slice_between(token, 0, i))]
                      [first_byte(slice_between(token, i, token.length))] = true;
}

// What follows an added token starts afresh, which the text after a cut would not.
static void tie_added_token(void *context, Slice content, const AddedToken *token) {
    Cuts *cuts = context;
    tie_within(cuts, content);
    for (int byte = 0; byte < BYTE_COUNT; byte++) {
        cuts->tied[last_byte(content)][byte] = true;
        cuts->tied[byte][first_byte(content)] |= token->single_word;
    }
}

static bool has_inside(Slice token, Slice part) {
    return token.length > part.length && memmem(token.data, token.length, part.data, part.length);
}

// False if the spellings do not tell which characters a merge can join.
static bool tie_merges(Cuts *cuts, const Bpe *bpe) {
    const Vocabulary *vocabulary = bpe->vocabulary;
    int32_t unknown = bpe->options.unknown;
    if (bpe->options.byte_level || bpe->options.whole_words ||
        vocabulary_find_ordinary(vocabulary, slice_of(SPACE_MARKER)) == NO_TOKEN)
        return false;
    if (!bpe_covers_all_text(bpe)) {
        cuts->only_before_spaces = true; // unknown characters may fuse,
        if (unknown == NO_TOKEN)         // or vanish and bring their neighbours together
            return false;
    }
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (vocabulary_kind(vocabulary, id) != TOKEN_ORDINARY)
            continue;
        Slice token = vocabulary_spelling(vocabulary, id);
        if ((fallback_byte(token) < 0 && has_inside(token, slice_of("<0x"))) ||
            (unknown != NO_TOKEN && has_inside(token, vocabulary_spelling(vocabulary, unknown))))
            return false;
        tie_within(cuts, token);
    }
    return true;
}

static void study_normalizer(Cuts *cuts, const Normalizer *normalizer, bool *marks_spaces) {
    for (size_t i = 0; i < normalizer->count; i++) {
        const NormalizerStep *step = &normalizer->steps[i];
        if (step->kind == NORMALIZE_UNICODE) {
            cuts->unstable |= TRAIT_UNSTABLE << step->form;
        } else if (step->kind == NORMALIZE_REPLACE) {
            bool marks = slice_is(slice_of_text(&step->old), " ") &&
                         slice_is(slice_of_text(&step->new), SPACE_MARKER);
            *marks_spaces |= marks;
            cuts->are_possible &= marks;
        } else if (step->kind == NORMALIZE_SENTENCEPIECE) {
            *marks_spaces = true;
            if (step->sentencepiece.rules.length == 0)
                continue;
            cuts->are_possible &= step->sentencepiece.has_standard_rules;
            cuts->only_before_spaces = true;
            cuts->unstable |= TRAIT_UNSTABLE << FORM_NFKC;
            cuts->rules = &step->sentencepiece;
        }
    }
}

// Whether a pattern that is not well known splits both sides of a cut as it would the whole.
static bool is_harmless(const SplitStep *step, bool marks_spaces) {
    const char *source = pattern_source(step->pattern);
    bool is_digits = strcmp(source, digit_pattern) == 0 || strcmp(source, digits_pattern) == 0;
    bool never_matches = marks_spaces && strcmp(source, "\\x{20}") == 0; // as in Gemma
    return (is_digits && step->behavior == MATCHES_ISOLATED) || (never_matches && !step->inverted);
}

// Returns whether a word is sure to end at every candidate.
static bool study_steps(Cuts *cuts, const PreTokenizer *pre_tokenizer, bool *marks_spaces) {
    bool ends_words = false;
    for (size_t i = 0; i < pre_tokenizer->count; i++) {
        const SplitStep *step = &pre_tokenizer->steps[i];
        *marks_spaces |= step->kind == SPLIT_MARK_SPACES;
        if (i > 0 && (step->kind == SPLIT_ADD_SPACE || step->prefixes_later))
            cuts->are_possible = false;
        if (step->kind != SPLIT_PATTERN || ends_words)
            continue;
        ends_words =
            pattern_is_known(step->pattern) && step->behavior == MATCHES_ISOLATED && !*marks_spaces;
        cuts->are_possible &= ends_words || is_harmless(step, *marks_spaces);
    }
    return ends_words;
}

static void split_at_untied_markers(PreTokenizer *pre_tokenizer, const Cuts *cuts) {
    size_t count = pre_tokenizer->count;
    if (count > 0 && pre_tokenizer->steps[count - 1].kind == SPLIT_AT_MARKERS)
        return;
    SplitStep *step = &pre_tokenizer->steps[pre_tokenizer->count++];
    *step = (SplitStep){SPLIT_AT_MARKERS, .keeps_markers_together = cuts->tied[' '][' ']};
    for (int byte = 0; byte < BYTE_COUNT; byte++)
        step->keeps_marker_after[byte] = cuts->tied[byte][' '];
}

void cuts_prepare(Tokenizer *tokenizer) {
    Cuts *cuts = &tokenizer->cuts;
    bool marks_spaces = false;
    cuts->are_possible = true;
    study_normalizer(cuts, &tokenizer->normalizer, &marks_spaces);
    if (!study_steps(cuts, &tokenizer->pre_tokenizer, &marks_spaces)) {
        if (marks_spaces && tie_merges(cuts, &tokenizer->bpe))
            split_at_untied_markers(&tokenizer->pre_tokenizer, cuts);
        else
            cuts->are_possible = false;
    }
    added_tokens_visit(&tokenizer->raw_tokens, tie_added_token, cuts);
    added_tokens_visit(&tokenizer->normalized_tokens, tie_added_token, cuts);
}

// The character that is all of `bytes`, or starts them; -1 if they are not UTF-8.
static int32_t read_character(Slice bytes, bool whole) {
    int32_t character;
    utf8proc_ssize_t length = (utf8proc_ssize_t)bytes.length;
    utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)bytes.data, length, &character);
    return width > 0 && (!whole || width == length) ? character : -1;
}

static bool can_cut(const Cuts *cuts, Slice text, size_t cut) {
    Slice rest = slice_between(text, cut, text.length);
    int32_t right = read_character(rest, false);
    bool ends_word = right == '\n' || (right > 0 && right != '\'' && unicode_is_punctuation(right));
    if (right != ' ' && (!ends_word || cuts->only_before_spaces))
        return false;
    size_t start = cut - 1;
    while (start > 0 && cut - start < 4 && is_trail_byte(text.data[start]))
        start--;
    Slice before = slice_between(text, start, cut);
    int32_t left = read_character(before, true);
    if (left < 0 || slice_is(before, SPACE_MARKER))
        return false;
    unsigned traits = unicode_traits(left);
    if (traits & TRAIT_SPACE || (traits | unicode_traits(right)) & cuts->unstable)
        return false;
    if ((right != ' ' || cuts->rules) && !(traits & (TRAIT_LETTER | TRAIT_NUMBER)))
        return false;
    return !cuts->tied[last_byte(before)][first_byte(rest)] &&
           !(cuts->rules && spm_rewrites(cuts->rules, before));
}

size_t tokenizer_last_cut(const Tokenizer *tokenizer, const char *text, size_t length) {
    for (size_t cut = tokenizer->cuts.are_possible ? length : 0; cut-- > 1;)
        if (can_cut(&tokenizer->cuts, (Slice){text, length}, cut))
            return cut;
    return 0;
}
