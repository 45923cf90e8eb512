// How library code reports failure.
//
// A function that can fail returns false (or NULL) and fills in the Error that its caller owns.
// Only cli/ prints the message and exits. A message says what is wrong, where, and the way out; it
// starts in lower case or with a path, and has no final full stop or newline.
#ifndef NEOX_BASE_ERROR_H
#define NEOX_BASE_ERROR_H

#include <stdbool.h>

#include "base/macros.h"

// The values are the process's exit status.
typedef enum {
    ERROR_NONE = 0,
    ERROR_RUN = 1,     // the work failed: a full disk, too little memory
    ERROR_INPUT = 2,   // the user can fix it: usage, config, or a file's contents
    ERROR_STOPPED = 3, // a signal stopped the run, which is saved and can resume
} ErrorKind;

enum {
    ERROR_MESSAGE_CAPACITY = 16384
};

typedef struct {
    ErrorKind kind;
    char message[ERROR_MESSAGE_CAPACITY]; // a longer one is cut, and ends in "..."
} Error;

void error_set(Error *error, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3, 4);

// Like error_set, followed by ": " and the meaning of errno.
void error_set_errno(Error *error, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3, 4);

// Puts "CONTEXT: " before the message of an error that a callee has set.
void error_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool error_result(void) {
    return false;
}

// These set the error and are false, for `return fail_input(error, ...)`.
#define fail_input(error, ...) (error_set(error, ERROR_INPUT, __VA_ARGS__), error_result())
#define fail_run(error, ...) (error_set(error, ERROR_RUN, __VA_ARGS__), error_result())
#define fail_errno(error, kind, ...) (error_set_errno(error, kind, __VA_ARGS__), error_result())
#define fail_within(error, ...) (error_prefix(error, __VA_ARGS__), error_result())

#endif
