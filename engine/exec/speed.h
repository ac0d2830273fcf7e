/* Measures a back end, by timing feed-forward blocks with blank weights. */
#pragma once

#include "engine/exec/executor.h"

/* Zeros stand for a speed that is not known. */
struct speed {
    double read_bytes_per_s; /* of weights, for one token */
    double multiplies_per_s; /* for a prompt */
    double contention; /* the share of the time in which other programs had its cores, meanwhile */
};

struct speed_trial {
    uint32_t format;      /* of the weights */
    uint64_t model_bytes; /* it takes no more than this, so that a small model's trial is short */
};

/* Takes well under a second, on memory from `budget`. If that has too little, the speed is
 * not known. `max_threads` is as for an executor. */
MUST_CHECK bool speed_measure(struct backend *backend, struct memory_budget *budget,
                              uint32_t max_threads, const struct speed_trial *trial,
                              struct speed *speed, struct error *err);
