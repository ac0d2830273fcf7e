#pragma once

#include "engine/model/spec.h"

const struct architecture *architecture_find(struct gguf_string name, struct error *err);
