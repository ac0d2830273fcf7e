#include "engine/text/tokenizer/normalizer.h"

#include <string.h>
#include <unicode/unorm2.h>
#include <unicode/ustring.h>

#include "engine/text/tokenizer/vocabulary.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

/* Sorting a letter's marks takes quadratic time, so a longer run is sorted in parts. Unicode's
 * stream-safe text has at most 30. */
enum { MAX_CLUSTER = 128, MAX_GROWTH = 18 };

static const struct form {
    const char *name;
    const UNormalizer2 *(*instance)(UErrorCode *status);
} forms[] = {
    {.name = "NFC", .instance = unorm2_getNFCInstance},
    {.name = "NFD", .instance = unorm2_getNFDInstance},
    {.name = "NFKC", .instance = unorm2_getNFKCInstance},
    {.name = "NFKD", .instance = unorm2_getNFKDInstance},
};

static const struct form *find_form(struct gguf_string name) {
    for (const struct form *form = forms; form < forms + COUNT_OF(forms); form++)
        if (gguf_string_is(name, form->name))
            return form;
    return NULL;
}

bool normalizer_is_form(const char *name) {
    return find_form((struct gguf_string){.data = name, .size = strlen(name)}) != NULL;
}

static bool check_off(const struct gguf *file, const char *key, struct error *err) {
    const struct gguf_value *value = gguf_find_value(file, key);
    bool is_on = value && value->count > 0;
    if (is_on && !value->is_array && !gguf_get_bool(file, key, &is_on, err))
        return false;
    return !is_on ||
           fail(err, "%s is not supported, and without it texts would get the wrong tokens", key);
}

static bool check_other_keys(const struct gguf *file, bool is_folded_later, struct error *err) {
    return check_off(file, TOKENIZER_KEY("remove_extra_whitespaces"), err) &&
           check_off(file, TOKENIZER_KEY("precompiled_charsmap"), err) &&
           (is_folded_later ||
            (check_off(file, LOWERCASE_KEY, err) && check_off(file, STRIP_ACCENTS_KEY, err)));
}

bool normalizer_open(struct normalizer *normalizer, const char *name, struct error *err) {
    const struct form *form = find_form((struct gguf_string){.data = name, .size = strlen(name)});
    UErrorCode status = U_ZERO_ERROR;
    normalizer->form = form->instance(&status);
    return U_SUCCESS(status) || fail(err, "ICU cannot load %s: %s", name, u_errorName(status));
}

bool normalizer_load(struct normalizer *normalizer, const struct gguf *file, const char *usual,
                     bool is_folded_later, struct error *err) {
    usual = usual ? usual : NO_NORMALIZER;
    struct gguf_string name = {.data = usual, .size = strlen(usual)};
    if (!check_other_keys(file, is_folded_later, err) ||
        !gguf_get_string(file, NORMALIZER_KEY, &name, err))
        return false;
    if (gguf_string_is(name, NO_NORMALIZER))
        return true;
    const struct form *form = find_form(name);
    if (!form)
        return fail(err, "%s is \"%s\", but must be " NO_NORMALIZER ", NFC, NFD, NFKC or NFKD",
                    NORMALIZER_KEY, gguf_quote(name).text);
    return normalizer_open(normalizer, form->name, err);
}

/* The length of the first character with those that may combine with it, or 0 at a bad byte. */
static size_t cluster_size(const UNormalizer2 *form, const char *text, size_t size) {
    size_t at = 0;
    for (size_t count = 0; count < MAX_CLUSTER; count++) {
        uint32_t code;
        const size_t length = utf8_decode(text + at, size - at, &code);
        if (length == 0 || (count > 0 && unorm2_hasBoundaryBefore(form, (UChar32)code)))
            break;
        at += length;
    }
    return at;
}

static void append_cluster(const UNormalizer2 *form, const char *text, size_t size,
                           struct buffer *out) {
    UChar from[MAX_CLUSTER * U16_MAX_LENGTH], to[MAX_CLUSTER * MAX_GROWTH];
    char bytes[3 * COUNT_OF(to)];
    int32_t length = 0;
    UErrorCode status = U_ZERO_ERROR;
    u_strFromUTF8(from, COUNT_OF(from), &length, text, (int32_t)size, &status);
    length = unorm2_normalize(form, from, length, to, COUNT_OF(to), &status);
    u_strToUTF8(bytes, sizeof bytes, &length, to, length, &status);
    if (U_SUCCESS(status))
        buffer_append(out, bytes, (size_t)length);
    else
        out->failed = true;
}

/* ASCII is in every form, but its last letter may combine with what follows. */
static size_t settled_size(const char *text, size_t size) {
    size_t count = 0;
    while (count < size && (uint8_t)text[count] < 0x80)
        count++;
    return count - (count > 0 && count < size);
}

void normalizer_append(const struct normalizer *normalizer, const char *text, size_t size,
                       struct buffer *out) {
    for (const char *end = text + size; text < end;) {
        const size_t n_left = (size_t)(end - text), n_settled = settled_size(text, n_left);
        const size_t n_cluster = n_settled ? 0 : cluster_size(normalizer->form, text, n_left);
        const size_t length = max_size(n_settled + n_cluster, 1);
        if (n_cluster)
            append_cluster(normalizer->form, text, length, out);
        else
            buffer_append(out, text, length);
        text += length;
    }
}
