/* Follows a text through a grammar, byte by byte. It builds an automaton as it goes, so that trying
 * a whole vocabulary is mostly table lookups. One thread at a time. */
#pragma once

#include "engine/grammar/grammar.h"

enum { STATE_DEAD = 0 }; /* no text that starts like this matches */

struct matcher;

/* The grammar is finished, and borrowed. NULL if memory runs out. */
struct matcher *matcher_new(const struct grammar *grammar);
void matcher_free(struct matcher *matcher);

uint32_t matcher_start(struct matcher *matcher);
uint32_t matcher_next(struct matcher *matcher, uint32_t state, uint8_t byte);
uint32_t matcher_walk(struct matcher *matcher, uint32_t state, const char *bytes, size_t size);
bool matcher_accepts(const struct matcher *matcher, uint32_t state);

/* Makes this the only valid state, and returns its new number. The work and the memory between two
 * such calls are bounded. */
uint32_t matcher_settle(struct matcher *matcher, uint32_t state);
/* Whether that bound was passed, or memory ran out. Its answers are then worthless. */
bool matcher_has_failed(const struct matcher *matcher);
