/* How long the members of a tensor group take over one sum, on their direct links. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "master/cluster/plan/plan.h"

/* What a link costs a node's compute thread, which encrypts and decrypts for itself. */
double exchange_processor_seconds(double n_messages, double bytes);

/* From the last part being ready until all have the total, by the faster of the two ways. A part
 * has `bytes`, and `link` is that of the slowest member. */
double exchange_direct_seconds(struct link_speed link, size_t n_members, double bytes);

/* From this size of a part up, a reduce-scatter and an all-gather are faster than sending each part
 * to all. UINT32_MAX if they never are. */
uint32_t exchange_scatter_bytes(struct link_speed link, size_t n_members);
