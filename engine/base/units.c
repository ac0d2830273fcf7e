#include "engine/base/units.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char prefixes[] = "BKMGT";

/* The power of 1024 that a suffix stands for, or -1. */
static int suffix_power(const char *suffix) {
    if (!*suffix)
        return 2;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*suffix));
    const char *rest = suffix + 1;
    if (!prefix || (*rest && strcasecmp(rest, "B") != 0 && strcasecmp(rest, "iB") != 0))
        return -1;
    return (int)(prefix - prefixes);
}

bool units_parse_size(const char *text, uint64_t *bytes, struct error *err) {
    char *suffix;
    const double number = strtod(text, &suffix);
    const int power = suffix_power(suffix + strspn(suffix, " "));
    const double total = ldexp(number, 10 * power);
    if (suffix == text || power < 0 || !(total >= 0 && total < 0x1p62))
        return fail(err, "\"%s\" is not a size; write it like 8G or 512M", text);
    *bytes = (uint64_t)total;
    return true;
}

struct units_text units_size(uint64_t bytes) {
    struct units_text out;
    double number = (double)bytes;
    size_t power = 0;
    for (; number >= 1024 && prefixes[power + 1]; power++)
        number /= 1024;
    const int decimals = number < 10 ? 2 : number < 100;
    if (power == 0)
        snprintf(out.text, sizeof out.text, "%.0f B", number);
    else
        snprintf(out.text, sizeof out.text, "%.*f %ciB", decimals, number, prefixes[power]);
    return out;
}
