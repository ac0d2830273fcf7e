/* The GGUF keys that describe an architecture's sizes and constants. */
#pragma once

#include "engine/convert/manifest.h"
#include "engine/gguf/writer.h"

MUST_CHECK bool metadata_write(const struct manifest *manifest, struct gguf_writer *writer,
                               struct error *err);
