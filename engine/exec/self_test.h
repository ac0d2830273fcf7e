/* A quick comparison with the CPU, so that a faulty device or driver gives an error, not bad text.
 */
#pragma once

#include "engine/exec/backend.h"

/* Runs a small segment with every format that it has: as a prompt, a batch and one token. */
MUST_CHECK bool self_test(struct backend *backend, struct error *err);
