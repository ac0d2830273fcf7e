#include "master/hub/companion.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "engine/gguf/split.h"
#include "kernels/numbers.h"

static const char *const companion_names[] = {
    "*mmproj*", "imatrix*", "*.imatrix.gguf", "ggml-vocab-*",
    "mtp-*",    "eagle3-*", "dflash-*",       "dspark-*",
};

static const struct {
    const char *word;
    enum likeness likeness;
} signs[] = {
    {"draft", LIKE_DRAFT},    {"drafter", LIKE_DRAFT},    {"mtp", LIKE_DRAFT},
    {"eagle", LIKE_DRAFT},    {"eagle3", LIKE_DRAFT},     {"dflash", LIKE_DRAFT},
    {"dspark", LIKE_DRAFT},   {"assistant", LIKE_EITHER}, {"lora", LIKE_EITHER},
    {"adapter", LIKE_EITHER}, {"vocab", LIKE_EITHER},     {"imatrix", LIKE_EITHER},
    {"mmproj", LIKE_EITHER},  {"projector", LIKE_EITHER}, {"vision", LIKE_EITHER},
};

/* Those that only serve another model. Older projectors and all drafts have no general.type that
 * would say so. */
static const char *const companion_architectures[] = {"clip", "eagle3", "dflash",
                                                      "gemma4-assistant"};

static bool mentions(const char *text, const char *word) {
    const size_t size = strlen(word);
    for (const char *at = text; *at; at++)
        if ((at == text || !isalnum((unsigned char)at[-1])) && strncasecmp(at, word, size) == 0 &&
            !isalnum((unsigned char)at[size]))
            return true;
    return false;
}

static const char *name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t companion_rank_nextn(const char *path, const char *model_path) {
    const char *name = name_of(path), *model = name_of(model_path);
    struct split_name split;
    if (fnmatch("mtp-*.[gG][gG][uU][fF]", name, 0) != 0 ||
        (split_parse_name(name, &split) && split.index > 0))
        return 0;
    name += strlen("mtp-");
    size_t n = 0;
    while (name[n] && tolower((unsigned char)name[n]) == tolower((unsigned char)model[n]))
        n++;
    return 1 + n;
}

enum likeness companion_judge_path(const char *path, const char *asked) {
    const char *name = name_of(path);
    if (mentions(asked, name))
        return LIKE_MODEL;
    for (size_t i = 0; i < COUNT_OF(companion_names); i++)
        if (fnmatch(companion_names[i], name, 0) == 0)
            return LIKE_COMPANION;
    enum likeness likeness = LIKE_MODEL;
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (signs[i].likeness > likeness && mentions(path, signs[i].word) &&
            !mentions(asked, signs[i].word))
            likeness = signs[i].likeness;
    return likeness;
}

static struct gguf_string text_or(const struct gguf *file, const char *key, const char *otherwise) {
    const struct gguf_value *value = gguf_find_value(file, key);
    return value && value->type == GGUF_STRING && !value->is_array
               ? value->strings[0]
               : (struct gguf_string){.data = otherwise, .size = strlen(otherwise)};
}

bool companion_rule_out(const struct gguf *file, struct error *err) {
    const struct gguf_string type = text_or(file, "general.type", "model");
    const struct gguf_string architecture = text_or(file, "general.architecture", "");
    if (!gguf_string_is(type, "model"))
        return fail(err, "it is no model, but of the type \"%s\"", gguf_quote(type).text);
    for (size_t i = 0; i < COUNT_OF(companion_architectures); i++)
        if (gguf_string_is(architecture, companion_architectures[i]))
            return fail(err, "its architecture \"%s\" only serves another model",
                        companion_architectures[i]);
    size_t n_tensors;
    gguf_tensors(file, &n_tensors);
    return n_tensors > 0 || fail(err, "it has no tensors, only metadata such as a vocabulary");
}
