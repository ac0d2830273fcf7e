/* Whether the chosen files hold a model that runs, by the loader's or the converter's own checks.
 */
#pragma once

#include "engine/convert/convert.h"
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

/* Likewise for safetensors, once the settings are in the job's folder. */
MUST_CHECK bool vet_safetensors(const struct download_site *site, const struct convert_job *job,
                                const struct remote_file *shards, size_t n_shards,
                                struct error *err);
