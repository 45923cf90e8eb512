// From a conversation to its ids, which are those of transformers' apply_chat_template, and to
// labels that keep the assistant's turns alone.
#ifndef NEOX_TOKENIZER_CHAT_LABELS_H
#define NEOX_TOKENIZER_CHAT_LABELS_H

#include "tokenizer/chat/template.h"

// One thread's. Start from the first three fields.
typedef struct {
    const ChatTemplate *template;
    Encoder *encoder;
    int32_t masked; // the label of a token that is not trained
    JinjaOutput rendered;
    Tokens scratch;
    Text spelled;
} ChatEncoder;

void chat_encoder_free(ChatEncoder *chat); // not its template or its encoder

// Appends as many labels as ids; they are not shifted. A token is trained if any of its text is in
// a trained turn, or in a {% generation %} block where the template has those.
//
// Adds a key to the object `omitted` for each kind of thing that the template does not write, such
// as "tool calls". After a failure, the caller takes back what was appended.
bool chat_encode(ChatEncoder *chat, Conversation *conversation, Tokens *ids, Tokens *labels,
                 json_t *omitted, Error *error);

#endif
