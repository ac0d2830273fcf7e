/* Flags whose values are comma lists. One that is given again adds to its list. */
#pragma once

#include "engine/base/flags.h"

enum { MAX_LIST_ITEMS = 256 };

struct number_list {
    int32_t items[MAX_LIST_ITEMS];
    size_t count;
};

/* Parts of the arguments, so not NUL-terminated. */
struct name_list {
    struct {
        const char *text;
        int size;
    } items[MAX_LIST_ITEMS];
    size_t count;
};

#define FLAG_NUMBER_LIST(type, field, parser) \
    FLAG_CUSTOM(type, field, struct number_list, parser), .repeat = FLAG_ADDS
/* "1,8", "1-4", "0-512+128" or "1-16*2". */
#define FLAG_NUMBERS(type, field, low, high) \
    FLAG_NUMBER_LIST(type, field, list_parse_numbers), .min = (low), .max = (high)
/* The same, and "all", which is -1. */
#define FLAG_LAYER_COUNTS(type, field) \
    FLAG_NUMBER_LIST(type, field, list_parse_layer_counts), .min = -1, .max = INT32_MAX
/* Two numbers at a time: "512,128". */
#define FLAG_PAIRS(type, field, low, high) \
    FLAG_NUMBER_LIST(type, field, list_parse_pair), .min = (low), .max = (high)
/* The ids of KV cache formats. */
#define FLAG_FORMATS(type, field) FLAG_NUMBER_LIST(type, field, list_parse_formats)
/* A value that names an existing file is one item, commas and all. */
#define FLAG_NAMES(type, field) \
    FLAG_CUSTOM(type, field, struct name_list, list_parse_names), .repeat = FLAG_ADDS

flag_parser list_parse_numbers, list_parse_layer_counts, list_parse_pair, list_parse_formats,
    list_parse_names;
