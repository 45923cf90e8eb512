// Cuts text into the words that are merged one by one, with GPT-2's pattern.
#ifndef NEOX_TOKENIZER_SPLITTER_H
#define NEOX_TOKENIZER_SPLITTER_H

#include <stddef.h>

#include "base/error.h"

typedef struct Splitter Splitter; // for one thread

Splitter *splitter_new(void);
void splitter_free(Splitter *splitter);

// Measures the first word of `text`, which is valid UTF-8 and not empty.
bool splitter_next(Splitter *splitter, const char *text, size_t length, size_t *word_length,
                   Error *error);

// The last place where a word is sure to end, whatever surrounds `text`; or 0.
size_t splitter_last_cut(const char *text, size_t length);

#endif
