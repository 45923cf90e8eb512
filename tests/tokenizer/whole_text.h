// Encoding and decoding a whole document in one call, which the product does in pieces.
#ifndef NEOX_TESTS_TOKENIZER_WHOLE_TEXT_H
#define NEOX_TESTS_TOKENIZER_WHOLE_TEXT_H

#include "tokenizer/tokenizer.h"

static inline bool encode_framed(const Tokenizer *tokenizer, Encoder *encoder, const char *text,
                                 size_t length, Tokens *tokens, Error *error) {
    TokenFrame frame = tokenizer_frame(tokenizer);
    return tokens_append(tokens, frame.before, frame.before_count, error) &&
           encoder_encode_piece(encoder, text, length, true, tokens, error) &&
           tokens_append(tokens, frame.after, frame.after_count, error);
}

static inline void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count,
                                    Text *text) {
    text_append(text, "", 0); // so that `data` exists even for no ids
    Decoder decoder = {tokenizer};
    for (int64_t i = 0; i < count; i++)
        decoder_append(&decoder, ids[i], text);
}

#endif
