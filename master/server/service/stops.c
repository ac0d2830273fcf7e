#include "master/server/service/stops.h"

#include <string.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"

static void drop_front(struct buffer *buffer, size_t size) {
    if (size)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

/* Where the held text has its first stop string, or else where one may be starting. */
static size_t find_stop(struct stop_watch *watch) {
    size_t first_start = watch->held.size;
    for (size_t at = 0; at < watch->held.size; at++)
        for (size_t i = 0; i < json_array_size(watch->stops); i++) {
            const json_t *stop = json_array_get(watch->stops, i);
            const size_t size = min_size(json_string_length(stop), watch->held.size - at);
            if (memcmp(watch->held.data + at, json_string_value(stop), size) != 0)
                continue;
            if (size == json_string_length(stop)) {
                watch->found = stop;
                return at;
            }
            first_start = min_size(first_start, at);
        }
    return first_start;
}

void stop_watch_add(struct stop_watch *watch, const char *bytes, size_t size, struct buffer *out) {
    buffer_append(&watch->bytes, bytes, size);
    const size_t n_whole = utf8_complete_size(buffer_text(&watch->bytes), watch->bytes.size);
    utf8_append_valid(&watch->held, buffer_text(&watch->bytes), n_whole);
    drop_front(&watch->bytes, n_whole);
    const size_t n_certain = find_stop(watch);
    buffer_append(out, watch->held.data, n_certain);
    drop_front(&watch->held, n_certain);
    out->failed |= watch->bytes.failed || watch->held.failed;
}

void stop_watch_end(struct stop_watch *watch, struct buffer *out) {
    if (!watch->found) {
        buffer_append(out, watch->held.data, watch->held.size);
        utf8_append_valid(out, buffer_text(&watch->bytes), watch->bytes.size);
    }
    buffer_free(&watch->bytes);
    buffer_free(&watch->held);
}
