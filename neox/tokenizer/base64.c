#include "tokenizer/base64.h"

static const char digits[64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(Slice bytes, Text *text) {
    text_append(text, "", 0);
    for (size_t i = 0; i < bytes.length; i += 3) {
        size_t count = bytes.length - i < 3 ? bytes.length - i : 3;
        uint32_t group = 0;
        for (size_t k = 0; k < count; k++)
            group |= (uint32_t)(uint8_t)bytes.data[i + k] << (16 - 8 * k);
        char encoded[] = "====";
        for (size_t k = 0; k <= count; k++)
            encoded[k] = digits[group >> (18 - 6 * k) & 63];
        text_append(text, encoded, 4);
    }
}

bool base64_decode(Slice text, Text *bytes) {
    text_append(bytes, "", 0);
    if (text.length % 4 != 0)
        return false;
    for (int i = 0; i < 2 && slice_ends_with(text, slice_of("=")); i++)
        text.length--;
    uint32_t pending = 0;
    for (size_t i = 0, bits = 0; i < text.length; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits);
        if (!digit)
            return false;
        pending = (pending & 0xFF) << 6 | (uint32_t)(digit - digits);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            text_append(bytes, &(uint8_t){(uint8_t)(pending >> bits)}, 1);
        }
    }
    return true;
}
