#include "worker/model_folder.h"

#include <dirent.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"
#include "engine/gguf/split.h"
#include "proto/hashes.h"
#include "worker/log.h"

enum { MAX_DEPTH = 5, MAX_FILES = 256, MAX_VISITS = 100000 }; /* links can make loops */

struct model_folder {
    struct gguf *files[MAX_FILES];
    size_t n_files, n_visits;
    atomic_size_t last_match; /* where the next strip most likely is */
};

static bool is_gguf_name(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, ".gguf") == 0;
}

/* Any part of a split model opens all of it, so only the first is tried. */
static void add_file(struct model_folder *folder, const char *path) {
    struct split_name name;
    if (split_parse_name(path, &name) && name.index > 0)
        return;
    struct error err;
    struct gguf *file = gguf_open(path, &err);
    if (!file)
        log_line("--model-dir: passing over %s", err.message);
    if (file && strcmp(gguf_path(file), path) == 0 && folder->n_files < MAX_FILES)
        folder->files[folder->n_files++] = file;
    else
        gguf_free(file);
}

static void search(struct model_folder *folder, struct buffer *path, int depth) {
    DIR *listing = opendir(path->data);
    const size_t size = path->size;
    for (const struct dirent *entry;
         listing && folder->n_visits++ < MAX_VISITS && (entry = readdir(listing));) {
        struct stat status;
        buffer_truncate(path, size);
        buffer_printf(path, "/%s", entry->d_name);
        if (path->failed || entry->d_name[0] == '.' || stat(path->data, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode) && depth < MAX_DEPTH)
            search(folder, path, depth + 1);
        else if (S_ISREG(status.st_mode) && is_gguf_name(entry->d_name))
            add_file(folder, path->data);
    }
    if (listing)
        closedir(listing);
}

struct model_folder *model_folder_new(const char *path) {
    struct model_folder *folder = calloc(1, sizeof *folder);
    struct buffer walked = {0};
    buffer_append_text(&walked, path);
    if (folder && walked.data)
        search(folder, &walked, 0);
    buffer_free(&walked);
    return folder;
}

void model_folder_free(struct model_folder *folder) {
    for (size_t i = 0; folder && i < folder->n_files; i++)
        gguf_free(folder->files[i]);
    free(folder);
}

/* It reads and does not map, since the file may shrink. */
static bool read_part(const struct gguf_tensor *tensor, const struct weight_origin *origin,
                      const struct weight_part *part, char *out) {
    const size_t first_row = (size_t)origin->first_row + part->first_row;
    const size_t first_col = (size_t)origin->first_col + part->first_col;
    if (first_row + part->n_rows > tensor->dims[1] * tensor->dims[2] ||
        first_col + part->n_cols > tensor->dims[0])
        return false;
    const size_t stride = format_bytes(tensor->format, tensor->dims[0]);
    const size_t n_reads = part->n_cols == tensor->dims[0] ? 1 : part->n_rows;
    const size_t bytes = format_bytes(tensor->format, part->n_cols) * (part->n_rows / n_reads);
    const size_t start = (size_t)(tensor->data - tensor->file.data) + first_row * stride +
                         format_bytes(tensor->format, first_col);
    for (size_t i = 0; i < n_reads; i++)
        if (pread(tensor->file.descriptor, out + i * bytes, bytes, (off_t)(start + i * stride)) !=
            (ssize_t)bytes)
            return false;
    return true;
}

bool model_folder_get(struct model_folder *folder, const struct weight_shape *shape,
                      const struct weight_origin *origin, const struct weight_part *part,
                      const struct hash *hash, void *out) {
    const size_t first = folder->last_match;
    for (size_t i = 0; i < folder->n_files; i++) {
        const size_t index = (first + i) % folder->n_files;
        const struct gguf_tensor *tensor = gguf_find_tensor(folder->files[index], origin->tensor);
        if (tensor && format_id(tensor->format) == shape->format &&
            read_part(tensor, origin, part, out) &&
            hash_is_of(hash, out, weight_part_bytes(shape, part))) {
            folder->last_match = index;
            return true;
        }
    }
    return false;
}
