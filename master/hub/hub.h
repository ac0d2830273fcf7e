/* Models from a Hugging Face hub, kept in a local cache.
 *
 * HF_ENDPOINT names the hub, the user's token is sent to it alone, and HF_HUB_OFFLINE=1 keeps to
 * the cache, which is $XDG_CACHE_HOME/shoal/models. Several processes may pull at once.
 *
 * A pull lists the repository, chooses files by their names, and links to those that another
 * program has downloaded. It then vets the model by its headers or settings, and only after that
 * fetches the weights. A file that proves to be a model's companion leaves the listing, and the
 * choice is made again. Without the hub, the other programs' caches give the listing. */
#pragma once

#include "engine/base/observer.h"
#include "engine/gguf/gguf.h"

enum hub_policy {
    HUB_PREFER_CACHE,  /* use a model that was pulled before, without asking the hub */
    HUB_PREFER_NEWEST, /* use that one only if it is current, or if the hub does not answer */
};

/* Makes "OWNER/NAME" or "OWNER/NAME:QUANT" available and returns the path of its GGUF file (the
 * first, if it is split), which the caller frees. A type that the repository lacks is made from its
 * safetensors or from an unquantised GGUF file. A model without a nextn head gets the repository's
 * mtp- file beside it. A pull that fails or is interrupted keeps what it has for the next one. */
char *hub_pull(const char *name, enum hub_policy policy, const struct observer *observer,
               struct error *err);

/* Likewise for only the repository's mtp- file. It prefers the cache. */
char *hub_pull_nextn(const char *name, const struct observer *observer, struct error *err);

/* What a pull would give, which the caller frees. Either may have only its headers. */
struct hub_preview {
    struct gguf *file;
    struct gguf *nextn; /* the mtp- file that would come along, or NULL */
};

/* Opens the model, or with `is_nextn` the mtp- file, if it is in the cache. Otherwise it fetches
 * only headers and leaves the cache alone. It fails for a model that a pull would have to make,
 * since that has no header yet, but not for one that would not run. */
MUST_CHECK bool hub_preview(struct hub_preview *preview, const char *name, bool is_nextn,
                            const struct observer *observer, struct error *err);
