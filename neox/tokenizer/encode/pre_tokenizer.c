#include "tokenizer/encode/pre_tokenizer.h"

#include "tokenizer/encode/replace.h"

bool pre_tokenizer_add(PreTokenizer *pre_tokenizer, SplitStep step, Error *error) {
    if (pre_tokenizer->count == MAX_SPLIT_STEPS) {
        pattern_free(step.pattern);
        return fail_input(error, "there are more steps than the limit of %d", MAX_SPLIT_STEPS);
    }
    pre_tokenizer->steps[pre_tokenizer->count++] = step;
    return true;
}

bool pre_tokenizer_add_pattern(PreTokenizer *pre_tokenizer, const char *source, Error *error) {
    SplitStep step = {SPLIT_PATTERN, pattern_new(slice_of(source), error)};
    return step.pattern && pre_tokenizer_add(pre_tokenizer, step, error);
}

void pre_tokenizer_free(PreTokenizer *pre_tokenizer) {
    for (size_t i = 0; i < pre_tokenizer->count; i++)
        pattern_free(pre_tokenizer->steps[i].pattern);
}

void word_finder_close(WordFinder *finder) {
    for (size_t i = 0; i < COUNT_OF(finder->matchers); i++) {
        matcher_free(finder->matchers[i]);
        text_free(&finder->buffers[i]);
    }
}

// One step's work on one text. Its pieces gather in the batch, and go on together.
typedef struct {
    WordFinder *finder;
    size_t index;
    const SplitStep *step;
    Slice text;
    Place place;
    WordBatch pieces;
} Split;

static bool run_step(WordFinder *finder, size_t index, Slice text, Place place, Error *error);

static uint32_t split_position(const Split *split) {
    return split->pieces.bounds[split->pieces.count];
}

// Passes the pieces on, and goes on from `position`.
static bool flush(Split *split, size_t position, Error *error) {
    WordFinder *finder = split->finder;
    WordBatch *pieces = &split->pieces;
    bool ok = true;
    if (split->index + 1 >= finder->pre_tokenizer->count)
        ok = pieces->count == 0 || finder->sink.take(finder->sink.context, pieces, error);
    else
        for (size_t i = 0; ok && i < pieces->count; i++)
            ok = run_step(finder, split->index + 1, word_batch_get(pieces, i),
                          pieces->bounds[i] == 0 ? split->place : PLACE_LATER, error);
    pieces->count = 0;
    pieces->bounds[0] = (uint32_t)position;
    return ok;
}

static bool end_piece(Split *split, size_t end, Error *error) {
    if (end > split_position(split))
        split->pieces.bounds[++split->pieces.count] = (uint32_t)end;
    return split->pieces.count < WORD_BATCH_CAPACITY || flush(split, end, error);
}

static Matcher *start_matcher(Split *split) {
    Matcher **matcher = &split->finder->matchers[split->index];
    if (!*matcher)
        *matcher = matcher_new(split->step->pattern);
    matcher_start(*matcher, split->text);
    return *matcher;
}

static bool split_by_known_pattern(Split *split, Error *error) {
    Matcher *matcher = start_matcher(split);
    Splitter splitter = pattern_splitter(split->step->pattern);
    for (;;) {
        splitter_extend(splitter, &split->pieces, split->text.length);
        size_t position = split_position(split), begin, end;
        if (position == split->text.length)
            return true;
        bool ok = split->pieces.count + SPLITTER_ROOM > WORD_BATCH_CAPACITY
                      ? flush(split, position, error)
                      : matcher_find(matcher, position, &begin, &end, error) &&
                            end_piece(split, end, error);
        if (!ok)
            return false;
    }
}

static bool joins(MatchBehavior behavior, bool was_match, bool is_match) {
    switch (behavior) {
    case MATCHES_MERGED_WITH_PREVIOUS:
        return is_match && !was_match;
    case MATCHES_MERGED_WITH_NEXT:
        return was_match && !is_match;
    case MATCHES_CONTIGUOUS:
        return was_match == is_match;
    default:
        return false;
    }
}

// Takes the next stretch of the text: a match, or what lies between two.
static bool take_stretch(Split *split, size_t begin, size_t end, bool is_match, bool *was_match,
                         Error *error) {
    if (begin == end)
        return true;
    MatchBehavior behavior = split->step->behavior;
    bool ok = joins(behavior, *was_match, is_match) || end_piece(split, begin, error);
    *was_match = is_match;
    return ok && (behavior != MATCHES_REMOVED || !is_match || flush(split, end, error));
}

static bool split_by_pattern(Split *split, Error *error) {
    Matcher *matcher = start_matcher(split);
    bool inverted = split->step->inverted, was_match = false;
    for (size_t position = 0, begin, end; position < split->text.length; position = end)
        if (!matcher_find(matcher, position, &begin, &end, error) ||
            !take_stretch(split, position, begin, inverted, &was_match, error) ||
            !take_stretch(split, begin, end, !inverted, &was_match, error))
            return false;
    return true;
}

static bool split_at_markers(Split *split, Error *error) {
    const SplitStep *step = split->step;
    const uint8_t *marker = (const uint8_t *)SPACE_MARKER;
    const char *text = split->text.data;
    size_t marker_end = 0;
    for (size_t block = 0; block < split->text.length; block += 4 * sizeof(ByteVector)) {
        uint64_t found = 0;
        for (size_t i = 0; i < 4 * sizeof(ByteVector); i += sizeof(ByteVector))
            found |= bytes_mask((bytes_load(text + block + i) == marker[0]) &
                                (bytes_load(text + block + i + 1) == marker[1]) &
                                (bytes_load(text + block + i + 2) == marker[2]))
                     << i;
        for (; found; found &= found - 1) {
            size_t position = block + (size_t)__builtin_ctzll(found);
            if (position >= split->text.length)
                break;
            bool is_kept = position == marker_end
                               ? step->keeps_markers_together
                               : step->keeps_marker_after[(uint8_t)text[position - 1]];
            marker_end = position + strlen(SPACE_MARKER);
            if (!is_kept && !end_piece(split, position, error))
                return false;
        }
    }
    return true;
}

static Slice rewrite(const SplitStep *step, Slice text, Place place, Text *buffer) {
    Slice space = slice_of(" "), marker = slice_of(SPACE_MARKER);
    buffer->length = 0;
    if (step->kind == SPLIT_ADD_SPACE) {
        if (place == PLACE_CONTINUED || text.data[0] == ' ')
            return text;
        text_append_slice(buffer, space);
        text_append_slice(buffer, text);
        return text_pad(buffer);
    }
    bool prefixes =
        place == PLACE_FIRST ? step->prefixes_first : place == PLACE_LATER && step->prefixes_later;
    if (prefixes && text.data[0] != ' ' && !slice_starts_with(text, marker))
        text_append_slice(buffer, marker);
    append_replacing(buffer, text, space, marker);
    return text_pad(buffer);
}

static bool split_text(Split *split, Error *error) {
    const SplitStep *step = split->step;
    if (step->kind == SPLIT_AT_MARKERS)
        return split_at_markers(split, error);
    if (step->kind != SPLIT_PATTERN)
        return true;
    return pattern_is_known(step->pattern) && step->behavior == MATCHES_ISOLATED
               ? split_by_known_pattern(split, error)
               : split_by_pattern(split, error);
}

static bool run_step(WordFinder *finder, size_t index, Slice text, Place place, Error *error) {
    const SplitStep *step =
        index < finder->pre_tokenizer->count ? &finder->pre_tokenizer->steps[index] : NULL;
    if (step && (step->kind == SPLIT_ADD_SPACE || step->kind == SPLIT_MARK_SPACES))
        text = rewrite(step, text, place, &finder->buffers[index]);
    if (text.length > LONGEST_TEXT)
        return fail_input(error, "a text is over the limit of 2 GiB; break it up");
    Split split; // an initializer would zero the whole batch, for what may be one short line
    split.finder = finder;
    split.index = index;
    split.step = step;
    split.text = text;
    split.place = place;
    split.pieces.text = text.data;
    split.pieces.count = split.pieces.bounds[0] = 0;
    return (!step || split_text(&split, error)) && end_piece(&split, text.length, error) &&
           flush(&split, text.length, error);
}

bool word_finder_run(WordFinder *finder, Slice text, Place place, Error *error) {
    return text.length == 0 || run_step(finder, 0, text, place, error);
}
