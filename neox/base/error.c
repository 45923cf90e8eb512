#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// The message is built aside, because an argument may be the error's own earlier message.
PRINTF_LIKE(3, 0)
static void set_message(Error *error, const char *cause, const char *format, va_list arguments) {
    char message[ERROR_MESSAGE_CAPACITY];
    size_t length = (size_t)vsnprintf(message, sizeof message, format, arguments);
    if (*cause && length < sizeof message)
        length += (size_t)snprintf(message + length, sizeof message - length, ": %s", cause);
    if (length >= sizeof message)
        memcpy(message + sizeof message - sizeof "...", "...", sizeof "...");
    memcpy(error->message, message, strlen(message) + 1);
}

void error_set(Error *error, ErrorKind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(error, "", format, arguments);
    va_end(arguments);
    error->kind = kind;
}

void error_set_errno(Error *error, ErrorKind kind, const char *format, ...) {
    const char *cause = strerror(errno);
    va_list arguments;
    va_start(arguments, format);
    set_message(error, cause, format, arguments);
    va_end(arguments);
    error->kind = kind;
}

void error_prefix(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(error, error->message, format, arguments);
    va_end(arguments);
}
