/* Models from a Hugging Face hub, kept in a local cache.
 *
 * HF_ENDPOINT names the hub, HF_TOKEN is sent to it alone, and HF_HUB_OFFLINE=1 keeps to the cache,
 * which is $XDG_CACHE_HOME/shoal/models. Several processes may pull at once. */
#pragma once

#include <signal.h>
#include <stdint.h>

#include "engine/base/error.h"

/* Any member may be NULL. The callbacks run on the calling thread. */
struct hub_options {
    /* Called often while a file is downloaded or converted. `task` reads "downloading NAME". A task
     * that succeeds ends with one call in which `done_bytes` equals `total_bytes`. */
    void (*progress)(void *context, const char *task, uint64_t done_bytes, uint64_t total_bytes);
    /* A line for the user, such as why the cached copy is used. */
    void (*notice)(void *context, const char *text);
    void *context;
    /* Once this is not zero the pull soon fails, and keeps what it has for the next one. */
    const volatile sig_atomic_t *interrupted;
    /* Use a model that was pulled before without asking the hub for a newer one. */
    bool prefer_cache;
};

/* Makes "OWNER/NAME" or "OWNER/NAME:QUANT" available and returns the path of its GGUF file (the
 * first, if it is split), which the caller frees. A repository of safetensors is converted. */
char *hub_pull(const char *name, const struct hub_options *options, struct error *err);
