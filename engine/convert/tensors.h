/* Matches a folder's tensors with those that its architecture needs. */
#pragma once

#include "engine/convert/manifest.h"

/* Set the manifest's first three members. Fails if a tensor is missing, misshapen or left over. */
MUST_CHECK bool tensors_plan(struct manifest *manifest, struct error *err);
