#include "master/hub/vetting.h"

#include "engine/arch/load.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "master/hub/companion.h"
#include "master/hub/headers.h"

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

/* A model that fits in the first range is simply downloaded. */
static bool is_small(const struct remote_file *files, size_t count) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && bytes <= VOCABULARY_RANGE_BYTES; i++)
        bytes += files[i].bytes;
    return bytes <= VOCABULARY_RANGE_BYTES;
}

enum verdict vet_headers(const struct download_site *site, const struct remote_file *parts,
                         size_t n_parts, struct error *err) {
    return is_small(parts, n_parts)
               ? VERDICT_RUNS
               : vet(headers_open_gguf(site, site->folder, parts, n_parts, err), err);
}

bool vet_safetensors(const struct download_site *site, const struct convert_job *job,
                     const struct remote_file *shards, size_t n_shards, struct error *err) {
    return is_small(shards, n_shards) ||
           headers_check_safetensors(site, job, shards, n_shards, err);
}
