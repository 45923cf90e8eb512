#include "base/utf8.h"

#include <utf8proc.h>

size_t utf8_valid_length(const char *bytes, size_t length) {
    const uint8_t *data = (const uint8_t *)bytes;
    size_t valid = 0;
    while (valid < length) {
        int32_t character;
        utf8proc_ssize_t width = 1;
        if (data[valid] >= 0x80)
            width = utf8proc_iterate(data + valid, (utf8proc_ssize_t)(length - valid), &character);
        if (width < 0)
            break;
        valid += (size_t)width;
    }
    return valid;
}

size_t utf8_append_repaired(Text *text, const char *bytes, size_t length) {
    static const char replacement[] = "\xEF\xBF\xBD";
    for (size_t replaced = 0;; replaced++) {
        size_t valid = utf8_valid_length(bytes, length);
        text_append(text, bytes, valid);
        if (valid == length)
            return replaced;
        text_append(text, replacement, sizeof replacement - 1);
        bytes += valid + 1;
        length -= valid + 1;
    }
}
