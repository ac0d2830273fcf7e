#include "master/saved/record_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC "SHOALKV"
enum { FORMAT_VERSION = 1 };

struct header {
    char magic[sizeof MAGIC];
    uint32_t version, type;
    struct hash name;
    uint64_t size, checksum;
};
static_assert(sizeof(struct header) == RECORD_HEADER_BYTES, "see docs/reference/saved-state.md");

static uint64_t checksum_of(const struct header *header, const struct record *record) {
    return XXH3_64bits_withSeed(record->bytes, record->size,
                                XXH3_64bits(header, offsetof(struct header, checksum)));
}

bool record_file_create(struct atomic_file *file, const char *path, struct error *err) {
    if (!atomic_file_open(file, path, err))
        return false;
    fchmod(fileno(file->stream), S_IRUSR | S_IWUSR); /* not every file system has modes */
    return true;
}

bool record_file_write(struct atomic_file *file, enum record_type type, const struct hash *name,
                       const struct record *record, struct error *err) {
    struct header header = {.magic = MAGIC,
                            .version = FORMAT_VERSION,
                            .type = type,
                            .name = *name,
                            .size = record->size};
    header.checksum = checksum_of(&header, record);
    return atomic_file_write(file, &header, sizeof header, err) &&
           atomic_file_write(file, record->bytes, record->size, err);
}

FILE *record_file_open(const char *path, struct error *err) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0) {
        error_set(err, "%s", strerror(errno));
        return NULL;
    }
    struct stat status;
    const bool is_plain = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    FILE *file = is_plain ? fdopen(descriptor, "rb") : NULL;
    if (!file) {
        error_set(err, "%s", is_plain ? strerror(errno) : "it is not a plain file");
        close(descriptor);
    }
    return file;
}

static bool read_header(FILE *file, enum record_type type, struct header *header,
                        struct error *err) {
    struct stat status;
    const bool is_whole = fread(header, sizeof *header, 1, file) == 1;
    if (!is_whole || memcmp(header->magic, MAGIC, sizeof MAGIC) != 0 || header->type != type)
        return fail(err, "it is damaged, or not of Shoal's saved state");
    if (header->version != FORMAT_VERSION)
        return fail(err, "it has version %u of the format, and this Shoal reads version %d",
                    header->version, FORMAT_VERSION);
    return (fstat(fileno(file), &status) == 0 && status.st_size >= ftello(file) &&
            header->size <= (uint64_t)(status.st_size - ftello(file))) ||
           fail(err, "it is cut short");
}

struct record *record_file_read(FILE *file, enum record_type type, struct hash *name,
                                struct error *err) {
    struct header header;
    if (!read_header(file, type, &header, err))
        return NULL;
    *name = header.name;
    struct record *record = record_allocate(header.size);
    if ((record || fail_no_memory(err)) &&
        ((fread(record->bytes, 1, record->size, file) == record->size &&
          checksum_of(&header, record) == header.checksum) ||
         fail(err, "it is damaged: its checksum is wrong")))
        return record;
    record_release(record);
    return NULL;
}
