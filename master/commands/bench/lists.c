#include "master/commands/bench/lists.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "master/commands/shared/model_flags.h"

typedef bool item_parser(const struct flag *flag, char *item, struct number_list *list,
                         struct error *err);

static bool has_room(size_t count, struct error *err) {
    return count < MAX_LIST_ITEMS || fail(err, "give at most %d values", MAX_LIST_ITEMS);
}

static bool add(struct number_list *list, int32_t number, struct error *err) {
    if (!has_room(list->count, err))
        return false;
    list->items[list->count++] = number;
    return true;
}

static bool parse_number(const struct flag *flag, char *item, struct number_list *list,
                         struct error *err) {
    int32_t number;
    return flag_parse_int(flag, item, &number, err) && add(list, number, err);
}

static bool parse_range(const struct flag *flag, char *item, struct number_list *list,
                        struct error *err) {
    char *dash = strchr(item + 1, '-');
    if (!dash)
        return parse_number(flag, item, list, err);
    char *sign = dash + strcspn(dash, "+*");
    const bool has_step = *sign, multiplies = *sign == '*';
    *dash = *sign = '\0';
    const struct flag step_bounds = {.min = multiplies ? 2 : 1, .max = INT32_MAX};
    int32_t first, last, step = 1;
    if (!flag_parse_int(flag, item, &first, err) || !flag_parse_int(flag, dash + 1, &last, err) ||
        (has_step && !flag_parse_int(&step_bounds, sign + 1, &step, err)))
        return fail_within(err, "in a range like 1-8, 0-512+128 or 1-16*2");
    if (last < first || (multiplies && first < 1))
        return fail(err, "a range from %d never reaches %d", first, last);
    for (int64_t number = first; number <= last;
         number = multiplies ? number * step : number + step)
        if (!add(list, (int32_t)number, err))
            return false;
    return true;
}

static bool parse_layer_counts(const struct flag *flag, char *item, struct number_list *list,
                               struct error *err) {
    if (strchr(item + 1, '-'))
        return parse_range(flag, item, list, err);
    int32_t count;
    return flag_parse_layer_count(flag, item, &count, err) && add(list, count, err);
}

static bool parse_format(const struct flag *flag, char *item, struct number_list *list,
                         struct error *err) {
    const struct format *format;
    return flag_parse_cache_format(flag, item, &format, err) &&
           add(list, (int32_t)format_id(format), err);
}

static bool parse_items(const struct flag *flag, const char *text, item_parser *parse_item,
                        struct number_list *list, struct error *err) {
    char *copy = strdup(text), *rest;
    if (!copy)
        return fail_no_memory(err);
    char *item = strtok_r(copy, ", ", &rest);
    bool ok = item || fail(err, "the list is empty");
    for (; ok && item; item = strtok_r(NULL, ", ", &rest))
        ok = parse_item(flag, item, list, err);
    free(copy);
    return ok;
}

bool list_parse_numbers(const struct flag *flag, const char *text, void *field, struct error *err) {
    return parse_items(flag, text, parse_range, field, err);
}

bool list_parse_layer_counts(const struct flag *flag, const char *text, void *field,
                             struct error *err) {
    return parse_items(flag, text, parse_layer_counts, field, err);
}

bool list_parse_pair(const struct flag *flag, const char *text, void *field, struct error *err) {
    struct number_list *list = field;
    const size_t n_before = list->count;
    return parse_items(flag, text, parse_number, list, err) &&
           (list->count == n_before + 2 ||
            fail(err, "\"%s\" is not a pair; write it like 512,128", text));
}

bool list_parse_formats(const struct flag *flag, const char *text, void *field, struct error *err) {
    return parse_items(flag, text, parse_format, field, err);
}

bool list_parse_names(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    struct name_list *list = field;
    const char *separators = access(text, F_OK) == 0 ? "" : ",";
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        if (!has_room(list->count, err))
            return false;
        const size_t size = strcspn(text, separators);
        list->items[list->count].text = text;
        list->items[list->count++].size = (int)size;
        text += size;
    }
    return true;
}
