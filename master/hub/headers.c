#include "master/hub/headers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/convert/safetensors.h"
#include "kernels/numbers.h"
#include "master/hub/cache.h"

enum { TENSORS_RANGE_BYTES = 1 << 16 };

struct starts {
    const struct download_site *site;
    const char *scratch;
    bool (*is_too_short)(const struct file_start *start);
    uint64_t first_range_bytes; /* for the first file */
    struct buffer items;        /* of struct file_start, which own their paths */
};

struct header {
    const char *folder;
    int descriptor;
    uint64_t bytes;
};

static bool fail_storing(const struct header *header, struct error *err) {
    return fail(err, "cannot write in %s: %s", header->folder, strerror(errno));
}

static bool receive(void *context, uint64_t offset, const char *bytes, size_t size,
                    struct error *err) {
    struct header *header = context;
    for (header->bytes = offset; header->bytes < offset + size;) {
        const size_t done = header->bytes - offset;
        const ssize_t written =
            pwrite(header->descriptor, bytes + done, size - done, (off_t)header->bytes);
        if (written < 0)
            return fail_storing(header, err);
        header->bytes += (size_t)written;
    }
    return true;
}

/* The range doubles until it holds the whole header. */
static bool fetch_header(const struct starts *starts, const struct remote_file *file,
                         const struct file_start *start, uint64_t range_bytes, struct error *err) {
    const struct download_site *site = starts->site;
    struct header header = {.folder = starts->scratch,
                            .descriptor =
                                open(start->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    if (header.descriptor < 0)
        return fail_storing(&header, err);
    struct request request = {.is_resumable = true, .receive = receive, .context = &header};
    bool ok = true;
    for (; ok && header.bytes < file->bytes && (!header.bytes || starts->is_too_short(start));
         range_bytes *= 2) {
        request.offset = header.bytes;
        request.end = min_size(range_bytes, file->bytes);
        ok = download_range(site, file, request, err) &&
             (header.bytes == request.end ||
              fail(err, "the server sent only a part of its header; try again"));
    }
    close(header.descriptor);
    return ok || fail_within(err, "%s", file->name);
}

static bool add_start(struct starts *starts, const struct remote_file *file, struct error *err) {
    const char *folder = starts->site->folder;
    const uint64_t range_bytes =
        starts->items.size ? TENSORS_RANGE_BYTES : starts->first_range_bytes;
    const bool is_here = download_is_done(folder, file);
    char *path = strdup(cache_path(is_here ? "%s/%s" : "%s/.%s.header",
                                   is_here ? folder : starts->scratch, file->name)
                            .text);
    const struct file_start start = {.path = path, .name = file->name, .full_bytes = file->bytes};
    if (path)
        buffer_append(&starts->items, &start, sizeof start);
    if (!path || starts->items.failed) {
        free(path);
        return fail_no_memory(err);
    }
    return is_here || fetch_header(starts, file, &start, range_bytes, err);
}

/* Clear the starts even if this fails. */
static bool fetch_starts(struct starts *starts, const struct remote_file *files, size_t count,
                         struct error *err) {
    for (size_t i = 0; i < count; i++)
        if (!add_start(starts, &files[i], err))
            return false;
    return true;
}

static const struct file_start *items_of(const struct starts *starts) {
    return BUFFER_ITEMS(&starts->items, struct file_start);
}

static void clear_starts(struct starts *starts) {
    for (size_t i = 0; i < BUFFER_COUNT(&starts->items, struct file_start); i++)
        free((void *)items_of(starts)[i].path);
    buffer_free(&starts->items);
    cache_remove(starts->scratch, ".*.header");
}

static struct gguf *open_in_temporary_folder(const struct download_site *site,
                                             const struct remote_file *parts, size_t n_parts,
                                             struct error *err) {
    const char *named = getenv("TMPDIR"), *parent = named && *named ? named : "/tmp";
    struct cache_path scratch = cache_path("%s/shoal-XXXXXX", parent);
    if (!mkdtemp(scratch.text)) {
        error_set(err, "cannot write in %s: %s. Set TMPDIR to a folder that you can write in",
                  parent, strerror(errno));
        return NULL;
    }
    struct gguf *file = headers_open_gguf(site, scratch.text, parts, n_parts, err);
    rmdir(scratch.text);
    return file;
}

struct gguf *headers_open_gguf(const struct download_site *site, const char *scratch,
                               const struct remote_file *parts, size_t n_parts, struct error *err) {
    if (!scratch)
        return open_in_temporary_folder(site, parts, n_parts, err);
    struct starts starts = {.site = site,
                            .scratch = scratch,
                            .is_too_short = gguf_start_is_too_short,
                            .first_range_bytes = VOCABULARY_RANGE_BYTES};
    struct gguf *file = fetch_starts(&starts, parts, n_parts, err)
                            ? gguf_open_starts(items_of(&starts), n_parts, err)
                            : NULL;
    clear_starts(&starts);
    return file;
}

bool headers_check_safetensors(const struct download_site *site, const struct convert_job *job,
                               const struct remote_file *shards, size_t n_shards,
                               struct error *err) {
    struct starts starts = {.site = site,
                            .scratch = site->folder,
                            .is_too_short = safetensors_start_is_too_short,
                            .first_range_bytes = TENSORS_RANGE_BYTES};
    const bool ok = fetch_starts(&starts, shards, n_shards, err) &&
                    convert_check_headers(job, items_of(&starts), n_shards, err);
    clear_starts(&starts);
    return ok;
}
