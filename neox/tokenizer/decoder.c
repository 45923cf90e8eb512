#include "tokenizer/internal.h"

static void append_token(const Tokenizer *tokenizer, int32_t id, Text *text) {
    const Decoding *decoding = &tokenizer->decoding;
    TokenKind kind = vocabulary_kind(&tokenizer->vocabulary, id);
    if (kind == TOKEN_ABSENT) {
        text_printf(text, "<|%d|>", id);
        return;
    }
    Slice spelling = vocabulary_spelling(&tokenizer->vocabulary, id);
    if (decoding->unspells_bytes && kind == TOKEN_ORDINARY && unspell_bytes(spelling, text))
        return;
    int byte = decoding->reads_fallbacks ? fallback_byte(spelling) : -1;
    if (byte >= 0)
        text_append(text, &(uint8_t){(uint8_t)byte}, 1);
    else if (decoding->unmarks_spaces)
        append_replacing(text, spelling, slice_of(SPACE_MARKER), slice_of(" "));
    else
        text_append_slice(text, spelling);
}

void decoder_append(Decoder *decoder, int32_t id, Text *text) {
    text_append(text, "", 0);
    size_t start = text->length;
    append_token(decoder->tokenizer, id, text);
    if (!decoder->started && decoder->tokenizer->decoding.strips_first_space &&
        text->data[start] == ' ')
        memmove(text->data + start, text->data + start + 1, text->length-- - start);
    decoder->started = true;
}
