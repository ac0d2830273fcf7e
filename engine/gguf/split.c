#include "engine/gguf/split.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

bool split_parse_name(const char *path, struct split_name *name) {
    static const char pattern[] = "-#####-of-#####.gguf";
    const size_t size = strlen(path), suffix_size = sizeof pattern - 1;
    if (size < suffix_size)
        return false;
    const char *suffix = path + size - suffix_size;
    for (size_t i = 0; i < suffix_size; i++)
        if (pattern[i] == '#' ? !isdigit((unsigned char)suffix[i]) : suffix[i] != pattern[i])
            return false;
    name->prefix_size = size - suffix_size;
    name->index = strtoul(suffix + strlen("-"), NULL, 10) - 1;
    name->n_parts = strtoul(suffix + strlen("-#####-of-"), NULL, 10);
    return name->index < name->n_parts;
}

void split_append_name(struct buffer *out, const char *path, const struct split_name *name,
                       size_t index) {
    buffer_append(out, path, name->prefix_size);
    buffer_printf(out, "-%05zu-of-%05zu.gguf", index + 1, name->n_parts);
}

/* One link at a time, since a download cache's last link leads to a name that is only a hash. */
static bool follow_link(char path[PATH_MAX]) {
    char target[PATH_MAX];
    const ssize_t size = readlink(path, target, sizeof target);
    if (size <= 0)
        return false;
    const char *slash = strrchr(path, '/');
    const size_t kept = target[0] == '/' || !slash ? 0 : (size_t)(slash - path) + 1;
    if (kept + (size_t)size >= PATH_MAX)
        return false;
    memcpy(path + kept, target, (size_t)size);
    path[kept + (size_t)size] = '\0';
    return true;
}

bool split_find_part(const char *path, size_t index, size_t n_parts, struct buffer *out,
                     struct error *err) {
    error_set(err,
              "%s: this is one of the %zu parts of a split model, but it was renamed, so the "
              "others cannot be found. Name them NAME-00001-of-%05zu.gguf and so on",
              path, n_parts, n_parts);
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s", path);
    bool is_named = false;
    unsigned n_links = 0;
    do {
        struct split_name name;
        if (!split_parse_name(link, &name) || name.n_parts != n_parts)
            continue;
        buffer_truncate(out, 0);
        split_append_name(out, link, &name, index);
        if (out->failed)
            return fail_no_memory(err);
        if (access(out->data, F_OK) == 0)
            return true;
        if (!is_named)
            error_set(err,
                      "%s is missing: it is part %zu of %zu of a split model. Download all "
                      "the parts into one folder",
                      out->data, index + 1, n_parts);
        is_named = true;
    } while (n_links++ < MAX_LINKS && follow_link(link));
    return false;
}
