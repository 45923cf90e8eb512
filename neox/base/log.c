#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static bool is_quiet;

void log_set_quiet(bool quiet) {
    is_quiet = quiet;
}

PRINTF_LIKE(2, 0) static void write_line(const char *label, const char *format, va_list arguments) {
    flockfile(stderr);
    fputs(label, stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void log_info(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!is_quiet)
        write_line("", format, arguments);
    va_end(arguments);
}

void log_notice(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!is_quiet)
        write_line("note: ", format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!is_quiet)
        write_line("warning: ", format, arguments);
    va_end(arguments);
}

void log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("error: ", format, arguments);
    va_end(arguments);
}
