/* The sampling defaults of a folder's generation_config.json, as `general.sampling.*` keys. */
#pragma once

#include "engine/base/observer.h"
#include "engine/convert/folder.h"
#include "engine/gguf/writer.h"

/* A value that no sampler could use is left out with a notice, so that the model still runs. */
MUST_CHECK bool generation_write(struct folder folder, struct gguf_writer *writer,
                                 const struct observer *observer, struct error *err);
