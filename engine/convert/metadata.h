/* The GGUF keys that describe an architecture's sizes and constants. */
#pragma once

#include "engine/convert/manifest.h"
#include "engine/gguf/writer.h"

void metadata_write(const struct manifest *manifest, struct gguf_writer *writer);
