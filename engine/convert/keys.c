#include "engine/convert/keys.h"

#include <stdio.h>
#include <string.h>

struct key {
    char text[96];
};

/* False if the name was settled before. */
static bool settle(struct keys *keys, const char *name, struct key *key) {
    snprintf(key->text, sizeof key->text, " %s ", name);
    if (strstr(buffer_text(&keys->settled), key->text))
        return false;
    buffer_append_text(&keys->settled, key->text);
    snprintf(key->text, sizeof key->text, "%s.%s", keys->architecture, name);
    return true;
}

void keys_add_size(struct keys *keys, const char *name, size_t size) {
    struct key key;
    if (settle(keys, name, &key))
        gguf_writer_add_u32(keys->writer, key.text, (uint32_t)size);
}

void keys_add_number(struct keys *keys, const char *name, double number) {
    struct key key;
    if (settle(keys, name, &key))
        gguf_writer_add_f32(keys->writer, key.text, (float)number);
}

void keys_add_flag(struct keys *keys, const char *name, bool flag) {
    struct key key;
    if (settle(keys, name, &key))
        gguf_writer_add_bool(keys->writer, key.text, flag);
}

void keys_add_text(struct keys *keys, const char *name, const char *text) {
    struct key key;
    if (settle(keys, name, &key))
        gguf_writer_add_string(keys->writer, key.text, text);
}

void keys_add_array(struct keys *keys, const char *name, enum gguf_type type, const void *items,
                    size_t count) {
    struct key key;
    if (settle(keys, name, &key))
        gguf_writer_add_array(keys->writer, key.text, type, items, count);
}

void keys_add_sizes(struct keys *keys, const char *name, const int32_t *sizes, size_t count) {
    if (memcmp(sizes, sizes + 1, (count - 1) * sizeof *sizes) == 0)
        keys_add_size(keys, name, (size_t)sizes[0]);
    else
        keys_add_array(keys, name, GGUF_I32, sizes, count);
}

void keys_omit(struct keys *keys, const char *name) {
    settle(keys, name, &(struct key){0});
}
