#include "engine/grammar/characters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"

static int compare_ranges(const void *a, const void *b) {
    return (int)((const struct character_range *)a)->least -
           (int)((const struct character_range *)b)->least;
}

void characters_invert(struct buffer *ranges) {
    struct character_range *given = BUFFER_ITEMS(ranges, struct character_range);
    const size_t count = BUFFER_COUNT(ranges, struct character_range);
    struct buffer others = {.failed = ranges->failed};
    uint32_t next = 0;
    if (count)
        qsort(given, count, sizeof *given, compare_ranges);
    for (size_t i = 0; i < count; i++) {
        if (given[i].least > next)
            BUFFER_PUSH(&others, struct character_range, next, given[i].least - 1);
        next = (uint32_t)max_size(next, given[i].most + 1);
    }
    if (next <= LAST_CHARACTER)
        BUFFER_PUSH(&others, struct character_range, next, LAST_CHARACTER);
    buffer_free(ranges);
    *ranges = others;
}

/* For characters of one length in UTF-8. A range is cut until each of its bytes is a range too. */
static uint32_t encode_range(struct grammar *g, uint32_t least, uint32_t most) {
    for (uint32_t low = 0x3F; least > 0x7F && low < LAST_CHARACTER; low = low << 6 | 0x3F) {
        const bool starts_even = (least & low) == 0, ends_even = (most & low) == low;
        if ((least | low) != (most | low) && !(starts_even && ends_even)) {
            const uint32_t cut = starts_even ? most & ~low : (least | low) + 1;
            return CHOICE(g, encode_range(g, least, cut - 1), encode_range(g, cut, most));
        }
    }
    struct buffer ends = {0};
    utf8_append(&ends, least);
    utf8_append(&ends, most);
    g->rules.failed |= ends.failed;
    uint32_t rest = RULE_EMPTY;
    for (size_t length = ends.size / 2, i = length; i-- > 0;)
        rest = SEQUENCE(g, grammar_byte(g, (uint8_t)ends.data[i], (uint8_t)ends.data[length + i]),
                        rest);
    buffer_free(&ends);
    return rest;
}

static uint32_t escape(struct grammar *g, uint32_t character) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *meaning = character ? strchr(meanings, (int)character) : NULL;
    char text[16];
    if (meaning)
        snprintf(text, sizeof text, "%c", letters[meaning - meanings]);
    else
        snprintf(text, sizeof text, "u%04x", character);
    return grammar_text(g, text);
}

uint32_t characters_rule(struct grammar *g, const struct character_range *ranges, size_t count,
                         bool is_raw) {
    static const struct character_range plain[] = {
        {' ', '"' - 1},  {'"' + 1, '\\' - 1}, {'\\' + 1, 0x7F},          {0x80, 0x7FF},
        {0x800, 0xD7FF}, {0xE000, 0xFFFF},    {0x10000, LAST_CHARACTER},
    };
    uint32_t any = RULE_NOTHING, escaped = RULE_NOTHING;
    for (const struct character_range *range = ranges; range < ranges + count; range++) {
        for (size_t i = 0; i < COUNT_OF(plain); i++) {
            const uint32_t least = (uint32_t)max_size(range->least, plain[i].least);
            const uint32_t most = (uint32_t)min_size(range->most, plain[i].most);
            if (least <= most)
                any = CHOICE(g, encode_range(g, least, most), any);
        }
        for (uint32_t c = range->least; c <= range->most && c <= '\\'; c++)
            if (c < ' ' || c == '"' || c == '\\')
                escaped = CHOICE(g, is_raw ? encode_range(g, c, c) : escape(g, c), escaped);
    }
    if (is_raw)
        return CHOICE(g, any, escaped);
    return escaped ? CHOICE(g, any, SEQUENCE(g, grammar_text(g, "\\"), escaped)) : any;
}

uint32_t characters_any(struct grammar *g, bool is_raw) {
    return characters_rule(g, &(struct character_range){.least = 0, .most = LAST_CHARACTER}, 1,
                           is_raw);
}
