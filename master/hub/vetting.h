/* Whether the GGUF files that were chosen hold a model that runs, by the loader's own checks. */
#pragma once

#include "master/hub/download.h"

enum verdict {
    VERDICT_RUNS,
    VERDICT_COMPANION, /* it is no model, so another file may be the one */
    VERDICT_FAILED,
};

/* Both leave a message unless the model runs. */
enum verdict vet_model(const char *path, struct error *err);

/* Before the download: fetches no more than the start of each part that is not there yet. */
enum verdict vet_headers(const struct download_site *site, const struct remote_file *parts,
                         size_t n_parts, struct error *err);
