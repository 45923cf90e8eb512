// Reading a large JSON object a member at a time. As Jansson's values, a whole one would take
// eight times the size of its text.
#ifndef NEOX_CHECKPOINT_JSON_WALK_H
#define NEOX_CHECKPOINT_JSON_WALK_H

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

// Must read the member's value, with either function below.
typedef bool (*MemberReader)(void *context, FILE *stream, const char *key, Error *error);

// Messages give the byte, and leave it to the caller to name the file. A key may not come twice.
bool json_walk_object(FILE *stream, MemberReader read, void *context, Error *error);
json_t *json_walk_value(FILE *stream, Error *error); // the caller owns the reference

int json_walk_peek(FILE *stream); // the next character that is not white space, or EOF

#endif
