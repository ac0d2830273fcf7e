/* The GGUF keys that describe an architecture's sizes and constants. */
#pragma once

#include "engine/convert/config.h"
#include "engine/gguf/writer.h"

void metadata_write(const struct config *config, struct gguf_writer *writer);
