#include "engine/text/tokenizer/byte_letters.h"

#include "engine/text/utf8.h"
#include "kernels/numbers.h"

/* The bytes that do not print take the code points from U+0100 on. The rest keep their own. */
static const struct {
    uint32_t first_byte, first_code_point, count;
} moved_bytes[] = {{0x00, 0x100, 33}, {0x7F, 0x121, 34}, {0xAD, 0x143, 1}};

static uint32_t letter_of_byte(unsigned char byte) {
    for (size_t i = 0; i < COUNT_OF(moved_bytes); i++)
        if (byte - moved_bytes[i].first_byte < moved_bytes[i].count)
            return byte - moved_bytes[i].first_byte + moved_bytes[i].first_code_point;
    return byte;
}

/* Above 0xFF if the letter is not in the alphabet. */
static uint32_t byte_of_letter(uint32_t letter) {
    for (size_t i = 0; i < COUNT_OF(moved_bytes); i++)
        if (letter - moved_bytes[i].first_code_point < moved_bytes[i].count)
            return letter - moved_bytes[i].first_code_point + moved_bytes[i].first_byte;
    return letter;
}

void byte_letters_append(struct buffer *letters, unsigned char byte) {
    utf8_append(letters, letter_of_byte(byte));
}

void byte_letters_decode(struct gguf_string letters, struct buffer *bytes) {
    for (size_t at = 0; at < letters.size;) {
        uint32_t letter = UINT32_MAX;
        const size_t length =
            max_size(1, utf8_decode(letters.data + at, letters.size - at, &letter));
        const uint32_t byte = byte_of_letter(letter);
        if (byte <= UINT8_MAX)
            BUFFER_PUSH(bytes, uint8_t, (uint8_t)byte);
        else
            buffer_append(bytes, letters.data + at, length);
        at += length;
    }
}
