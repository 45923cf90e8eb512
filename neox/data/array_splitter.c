#include "data/array_splitter.h"

#include "base/byte_vector.h"

// Returns the place of the next byte that may matter inside a string, or one short of it near the
// end.
static size_t skip_plain(const char *bytes, size_t at, size_t length) {
    for (; at + sizeof(ByteVector) < length; at += sizeof(ByteVector)) {
        ByteVector run = bytes_load(bytes + at);
        uint64_t stops = bytes_mask((run == '"') | (run == '\\') | (run == '\n'));
        if (stops)
            return at + (size_t)__builtin_ctzll(stops);
    }
    return at;
}

// A line end closes a string too, so that one lost quote does not turn the rest inside out.
static size_t skip_string(ArraySplitter *splitter, const char *bytes, size_t at, size_t length) {
    at += splitter->after_backslash;
    while (at < length) {
        at = skip_plain(bytes, at, length);
        if (bytes[at] == '"' || bytes[at] == '\n') {
            splitter->in_string = splitter->after_backslash = false;
            return at + 1;
        }
        at += bytes[at] == '\\' ? 2 : 1;
    }
    splitter->after_backslash = at > length;
    return length;
}

static bool mark_byte(ArraySplitter *splitter, char *byte) {
    if (splitter->depth == 0) {
        if (*byte != '[')
            return *byte == ' ' || *byte == '\t' || *byte == '\n';
        *byte = ' ';
        splitter->depth = 1;
    } else if (*byte == '"') {
        splitter->in_string = true;
    } else if (*byte == '[' || *byte == '{') {
        splitter->depth++;
    } else if (splitter->depth > 1) {
        splitter->depth -= *byte == ']' || *byte == '}';
    } else if (*byte == ',' || *byte == ']') {
        splitter->depth = *byte == ',';
        *byte = ITEM_END;
    }
    return true;
}

size_t array_splitter_mark(ArraySplitter *splitter, char *bytes, size_t length) {
    for (size_t at = 0; at < length;) {
        if (splitter->in_string)
            at = skip_string(splitter, bytes, at, length);
        else if (mark_byte(splitter, bytes + at))
            at++;
        else
            return at;
    }
    return length;
}
