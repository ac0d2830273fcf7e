/* What the files of this folder share. */
#pragma once

#include "master/cluster/plan/plan.h"

/* Each gives every node its part. They may pass a node's memory only if `heeds_memory` is not set,
 * or for the master. */
void place_layers(struct plan *plan, uint32_t n_context, bool heeds_memory); /* layers.c */
void place_tensor(struct plan *plan, uint32_t n_context, bool heeds_memory); /* tensor.c */

/* plan.c */
uint64_t plan_unit_bytes(const struct plan *plan, uint32_t unit, uint32_t n_context);
uint32_t plan_least_kept(const struct plan *plan);     /* the units that may not leave the master */
struct speed plan_speed(const struct plan_node *node); /* a guess, if it is not known */

/* How much of each divisible thing a node has, from 0 to 1. */
struct fractions {
    double heads, ffn, vocabulary;
};
struct fractions plan_fractions(const struct plan *plan, const struct plan_node *node);

/* The memory that those things take in the units from `first` on, when they are whole. */
struct fractions plan_divisible_bytes(const struct plan *plan, uint32_t first, uint32_t n_pages);
