/* How fast a plan's nodes really are, from the busy time of their steps. It reads no clock.
 *
 * A node's pace is the time that its trial predicts for its steps, over the time that they took.
 * Steps that wait for memory tell of one rate, and steps that wait for multiplies tell of the
 * other, so each has its own pace. Steps that are some of both, or so short that they are mostly
 * overhead, tell of neither.
 *
 * Steps are summed in windows of about a second. All nodes' windows close together, so that no node
 * is judged before the others. The first window is dropped, as it pays for cold caches and page
 * faults. A passing load only ever makes a node seem slower, so the pace is the upper quartile of
 * the latest windows: a node counts as slow only if it is so for three quarters of the time. */
#pragma once

#include "engine/exec/speed.h"

#define NEAR_SPEED 1.3 /* two timings of one busy machine differ by less */
bool speeds_are_near(struct speed a, struct speed b); /* false if one is not known */

enum bound { BOUND_BY_READING, BOUND_BY_MULTIPLYING, BOUND_COUNT };

/* One step on one node. */
struct step_timing {
    uint32_t n_rows;
    double predicted_s;
    double reading_s; /* what would be predicted if multiplies took no time */
    double busy_s;    /* as the node reports it, so it may be anything */
};

struct paces;

struct paces *paces_new(size_t n_nodes); /* NULL without memory */
void paces_free(struct paces *paces);

/* Takes one step's timing on each node. */
void paces_add(struct paces *paces, const struct step_timing *timings);

/* 0 until it has enough windows. */
double paces_get(const struct paces *paces, size_t node, enum bound bound);

/* One rate of one node. */
struct rate_revision {
    double believed; /* what plans have used so far */
    double observed; /* 0 if its steps have not told */
    double revised;  /* the result; 0 if the belief stands */
};

/* Beliefs stand while they are near what was observed. If all are off by about the same factor, the
 * model is the cause, and they are scaled alike, so that the shares stay. Only if the nodes are off
 * by clearly different factors does each get what was observed of it. */
void paces_revise(struct rate_revision *rates, size_t count);
