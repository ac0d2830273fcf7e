/* The processors that a CPU back end runs on. */
#pragma once

#include <stdint.h>

#include "engine/base/error.h"

struct cores;

/* `list` is optional: the processors to bind threads to, like "0-7,16-23". */
struct cores *cores_new(const char *list, struct error *err);
void cores_free(struct cores *cores);

/* The listed processors, or else the physical cores that this process may use. */
uint32_t cores_count(const struct cores *cores);
const char *cores_model(const struct cores *cores);

/* Binds the calling thread to its turn of the listed processors. Without a list, does nothing. */
void cores_bind(const struct cores *cores, uint32_t thread);
