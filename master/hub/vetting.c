#include "master/hub/vetting.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/arch/model.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/numbers.h"
#include "master/hub/cache.h"
#include "master/hub/companion.h"

/* A header does not state its length, so the range doubles until it holds it all. Only the first
 * part has the vocabulary, which takes some megabytes. */
enum { FIRST_PART_RANGE_BYTES = 1 << 20, OTHER_PART_RANGE_BYTES = 1 << 16 };

struct header {
    const struct download_site *site;
    int descriptor;
    uint64_t bytes;
};

/* Frees the file, which is NULL if it did not open. */
static enum verdict vet(struct gguf *file, struct error *err) {
    enum verdict verdict = file ? VERDICT_COMPANION : VERDICT_FAILED;
    if (file && companion_rule_out(file, err)) {
        struct model *model = model_new(file, err);
        struct tokenizer *tokenizer = model ? tokenizer_new(file, err) : NULL;
        verdict = tokenizer ? VERDICT_RUNS : VERDICT_FAILED;
        tokenizer_free(tokenizer);
        model_free(model);
    }
    gguf_free(file);
    return verdict;
}

enum verdict vet_model(const char *path, struct error *err) {
    return vet(gguf_open(path, err), err);
}

static bool fail_storing(const struct header *header, struct error *err) {
    return fail(err, "cannot write in %s: %s", header->site->folder, strerror(errno));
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

static bool fetch_header(const struct download_site *site, const struct remote_file *file,
                         const struct gguf_start *start, uint64_t range_bytes, struct error *err) {
    struct header header = {.site = site,
                            .descriptor =
                                open(start->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    if (header.descriptor < 0)
        return fail_storing(&header, err);
    struct request request = {.is_resumable = true, .receive = receive, .context = &header};
    bool ok = true;
    for (; ok && header.bytes < file->bytes && (!header.bytes || gguf_start_is_too_short(start));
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

static bool find_start(const struct download_site *site, const struct remote_file *file,
                       size_t index, struct gguf_start *start, struct error *err) {
    const bool is_here = download_is_done(site->folder, file);
    const struct cache_path path =
        cache_path(is_here ? "%s/%s" : "%s/.%s.header", site->folder, file->name);
    *start = (struct gguf_start){
        .path = strdup(path.text), .name = file->name, .full_bytes = file->bytes};
    if (!start->path)
        return fail_no_memory(err);
    return is_here || fetch_header(site, file, start,
                                   index ? OTHER_PART_RANGE_BYTES : FIRST_PART_RANGE_BYTES, err);
}

enum verdict vet_headers(const struct download_site *site, const struct remote_file *parts,
                         size_t n_parts, struct error *err) {
    if (n_parts == 1 && parts->bytes <= FIRST_PART_RANGE_BYTES)
        return VERDICT_RUNS; /* the first range would be the whole download */
    struct gguf_start *starts = calloc(n_parts, sizeof *starts);
    bool ok = starts || fail_no_memory(err);
    for (size_t i = 0; ok && i < n_parts; i++)
        ok = find_start(site, &parts[i], i, &starts[i], err);
    const enum verdict verdict = vet(ok ? gguf_open_starts(starts, n_parts, err) : NULL, err);
    for (size_t i = 0; starts && i < n_parts; i++)
        free((void *)starts[i].path);
    free(starts);
    cache_remove(site->folder, ".*.header");
    return verdict;
}
