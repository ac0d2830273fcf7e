/* A plan as text for people. */
#pragma once

#include "master/cluster/cluster.h"

/* Appends whole lines: one on the model, the head of a table, and who holds what. */
void plan_text_holdings(const struct cluster *cluster, struct buffer *out);

/* Appends a device's description, with its threads. */
void plan_text_device(const char *description, uint32_t n_threads, struct buffer *out);
