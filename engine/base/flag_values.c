#include "engine/base/flags.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/units.h"

bool flag_parse_switch(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag, (void)text, (void)err;
    *(bool *)field = true;
    return true;
}

bool flag_parse_set(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)text, (void)err;
    *(uint32_t *)field = (uint32_t)flag->min;
    return true;
}

bool flag_parse_text(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag, (void)err;
    *(const char **)field = text;
    return true;
}

bool flag_parse_list(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    char **list = field;
    if (*list && !**list != !*text)
        return fail(err, "it is given both empty and with a list; leave one of them out");
    struct buffer joined = {0};
    buffer_printf(&joined, "%s%s%s", *list ? *list : "", *list && *text ? "," : "", text);
    free(*list);
    *list = joined.data;
    return !joined.failed || fail_no_memory(err);
}

bool flag_parse_texts(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    struct buffer *texts = field;
    BUFFER_PUSH(texts, const char *, text);
    return !texts->failed || fail_no_memory(err);
}

bool flag_parse_choice(const struct flag *flag, const char *text, void *field, struct error *err) {
    const char *choice = flag->value_name + (flag->value_name[0] == '[');
    for (uint32_t index = 0; *choice; index++) {
        const size_t size = strcspn(choice, "|]");
        if (!text || (strlen(text) == size && strncasecmp(text, choice, size) == 0)) {
            *(uint32_t *)field = index;
            return true;
        }
        choice += size + (choice[size] != '\0');
    }
    return fail(err, "\"%s\" is not one of %s", text, flag->value_name);
}

bool flag_parse_size(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    return units_parse_size(text, field, err);
}

static bool check_range(const struct flag *flag, const char *text, double number,
                        struct error *err) {
    if (number >= flag->min && number <= flag->max)
        return true;
    if (number < flag->min && flag->max >= (double)INT32_MAX)
        return fail(err, "%s is out of range; give at least %.10g", text, flag->min);
    return fail(err, "%s is out of range; give %.10g to %.10g", text, flag->min, flag->max);
}

static bool parse_whole(const struct flag *flag, const char *text, long long *number,
                        struct error *err) {
    char *end;
    *number = strtoll(text, &end, 10);
    if (end == text || *end)
        return fail(err, "\"%s\" is not a whole number", text);
    return check_range(flag, text, (double)*number, err);
}

bool flag_parse_int(const struct flag *flag, const char *text, void *field, struct error *err) {
    long long number;
    if (!parse_whole(flag, text, &number, err))
        return false;
    *(int32_t *)field = (int32_t)number;
    return true;
}

bool flag_parse_uint(const struct flag *flag, const char *text, void *field, struct error *err) {
    long long number;
    if (!parse_whole(flag, text, &number, err))
        return false;
    *(uint32_t *)field = (uint32_t)number;
    return true;
}

bool flag_parse_double(const struct flag *flag, const char *text, void *field, struct error *err) {
    char *end;
    const double number = strtod(text, &end);
    if (end == text || *end || !(number >= -DBL_MAX && number <= DBL_MAX))
        return fail(err, "\"%s\" is not a number; write it like 0.5", text);
    if (!check_range(flag, text, number, err))
        return false;
    *(double *)field = number;
    return true;
}

bool flag_parse_optional_whole(const struct flag *flag, const char *text, void *field,
                               struct error *err) {
    long long number;
    if (!parse_whole(flag, text, &number, err))
        return false;
    *(struct flag_optional *)field = (struct flag_optional){true, (double)number};
    return true;
}

bool flag_parse_optional_number(const struct flag *flag, const char *text, void *field,
                                struct error *err) {
    struct flag_optional *number = field;
    number->is_given = true;
    return flag_parse_double(flag, text, &number->value, err);
}
