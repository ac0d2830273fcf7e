/* Records in files, each behind a header with its name, its size and a checksum. See
 * docs/reference/saved-state.md for the format. */
#pragma once

#include "engine/base/atomic_file.h"
#include "engine/graph/strips.h"
#include "master/saved/record.h"

enum { RECORD_HEADER_BYTES = 64 };
enum record_type { RECORD_OF_STATE = 1, RECORD_OF_SLOT };

/* As atomic_file_open, for a file that only its owner may read. */
MUST_CHECK bool record_file_create(struct atomic_file *file, const char *path, struct error *err);
MUST_CHECK bool record_file_write(struct atomic_file *file, enum record_type type,
                                  const struct hash *name, const struct record *record,
                                  struct error *err);

/* Opens only a plain file, and follows no link. These two do not name it in their messages. */
FILE *record_file_open(const char *path, struct error *err);
/* The next record, which is whole and of that type; or NULL. */
struct record *record_file_read(FILE *file, enum record_type type, struct hash *name,
                                struct error *err);
