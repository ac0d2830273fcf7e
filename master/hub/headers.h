/* The headers of files on the hub, by range requests. A file that is in the site's folder is read
 * there. What is fetched lies in a scratch folder, which nobody else may use meanwhile, and is gone
 * from it on return. */
#pragma once

#include "engine/convert/convert.h"
#include "engine/gguf/gguf.h"
#include "master/hub/download.h"

/* The first range of a GGUF model. Its first part has the vocabulary, of some megabytes. */
enum { VOCABULARY_RANGE_BYTES = 1 << 20 };

/* As gguf_open_starts. Without a `scratch`, it makes one among the system's temporary files. */
struct gguf *headers_open_gguf(const struct download_site *site, const char *scratch,
                               const struct remote_file *parts, size_t n_parts, struct error *err);

/* As convert_check_headers. The site's folder is the scratch. */
MUST_CHECK bool headers_check_safetensors(const struct download_site *site,
                                          const struct convert_job *job,
                                          const struct remote_file *shards, size_t n_shards,
                                          struct error *err);
