/* A descriptor that one thread makes readable to wake another from poll. */
#pragma once

#include "engine/base/error.h"

struct doorbell;

struct doorbell *doorbell_new(struct error *err);
void doorbell_free(struct doorbell *doorbell);

/* It stays readable from a ring until the next reset. */
int doorbell_descriptor(const struct doorbell *doorbell);
void doorbell_ring(struct doorbell *doorbell);
/* Whether it has rung. Waits up to `timeout_ms` (-1: for ever), or until a signal comes. */
bool doorbell_wait(const struct doorbell *doorbell, int timeout_ms);
void doorbell_reset(struct doorbell *doorbell);
