/* What the environment says about the hub, under the names that Hugging Face's own tools use. */
#pragma once

#include "engine/base/observer.h"
#include "master/hub/origin.h"

struct hub_settings {
    struct buffer endpoint; /* without a final slash */
    struct origin origin;
    struct buffer authorization; /* a header line; empty without a token */
    bool is_token_saved;         /* by `hf auth login`, and not given in a variable */
    const char *certificates;    /* a file of them; NULL for the system's */
    long timeout_s;              /* of silence */
};

/* From now on the process keeps to the caches, as with HF_HUB_OFFLINE=1. */
void hub_go_offline(void);

/* Fails if the user asked to stay offline. Clear the settings either way. */
MUST_CHECK bool hub_settings_read(struct hub_settings *settings, const struct observer *observer,
                                  struct error *err);
void hub_settings_clear(struct hub_settings *settings);
