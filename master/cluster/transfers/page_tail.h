/* A page that ends early still holds, past its end, whatever text used it before. That may be
 * another user's, and must not be saved with this one. */
#pragma once

#include "master/cluster/transfers/records.h"

/* Zeroes all of a record of pages but its first `n_tokens`. */
void record_clear_tail(const struct record_layout *layout, char *bytes, size_t n_tokens);
