#include "master/commands/run/logits_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/atomic_file.h"
#include "engine/gguf/identify.h"

/* The header is padded to one size, so that it can be written again once the rows are counted. */
enum { PREAMBLE_BYTES = 10, HEADER_BYTES = 128 - PREAMBLE_BYTES };

struct logits_file {
    struct atomic_file output;
    size_t n_rows, n_vocab;
};

static bool write_header(struct logits_file *file, struct error *err) {
    static const unsigned char preamble[PREAMBLE_BYTES] = {0x93, 'N', 'U', 'M',          'P',
                                                           'Y',  1,   0,   HEADER_BYTES, 0};
    char header[HEADER_BYTES];
    const int size = snprintf(header, sizeof header,
                              "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }",
                              file->n_rows, file->n_vocab);
    memset(header + size, ' ', sizeof header - (size_t)size);
    header[sizeof header - 1] = '\n';
    return atomic_file_write(&file->output, preamble, sizeof preamble, err) &&
           atomic_file_write(&file->output, header, sizeof header, err);
}

static bool check_not_a_model(const char *path, struct error *err) {
    struct mapping old;
    const bool is_model = mapping_open(&old, path, err) && identify_as_gguf(old, err);
    mapping_close(&old);
    return !is_model ||
           fail(err, "--logits-out would replace the model %s; name a .npy file", path);
}

struct logits_file *logits_file_new(const char *path, size_t n_vocab, struct error *err) {
    struct logits_file *file = calloc(1, sizeof *file);
    if (!file) {
        error_set(err, "out of memory");
        return NULL;
    }
    file->n_vocab = n_vocab;
    if (check_not_a_model(path, err) && atomic_file_open(&file->output, path, err) &&
        write_header(file, err))
        return file;
    logits_file_free(file);
    return NULL;
}

bool logits_file_append(struct logits_file *file, const float *logits, struct error *err) {
    file->n_rows++;
    return atomic_file_write(&file->output, logits, file->n_vocab * sizeof *logits, err);
}

bool logits_file_finish(struct logits_file *file, struct error *err) {
    if (fseek(file->output.stream, 0, SEEK_SET) != 0)
        return fail(err, "cannot write %s: %s", buffer_text(&file->output.path), strerror(errno));
    return write_header(file, err) && atomic_file_commit(&file->output, err);
}

void logits_file_free(struct logits_file *file) {
    if (file)
        atomic_file_close(&file->output);
    free(file);
}
