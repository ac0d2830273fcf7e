#pragma once

#include "engine/base/buffer.h"

/* What `--version` prints. `isa` is SHOAL_ISA, or NULL. No device is opened. */
MUST_CHECK bool version_describe(const char *program, const char *isa, struct buffer *out,
                                 struct error *err);
