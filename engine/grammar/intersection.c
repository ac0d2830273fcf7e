/* The product of two automata. A matcher follows each rule, and every pair of their states that
 * some text reaches becomes a rule: a choice of bytes, each followed by the next pair's rule. Pairs
 * from which no text is accepted are left out, so that an answer cannot run into a dead end. */
#include "engine/grammar/intersection.h"

#include <stdlib.h>

#include "engine/grammar/matcher.h"

enum {
    MAX_PAIRS = 1 << 14,     /* of one product */
    MAX_ALL_PAIRS = 1 << 16, /* of a grammar's; each product counts for at least LEAST_PAIRS */
    LEAST_PAIRS = 64,
    MAX_EDGES = 1 << 16,
    N_BUCKETS = 1 << 12,
    RULES_PER_EDGE = 3,
    RULES_PER_PAIR = 2,
};
#define NO_PAIR UINT32_MAX

struct pair {
    uint32_t states[2];
    uint32_t chain, last_edge_in; /* these count from 1 */
    uint32_t rule;                /* RULE_NOTHING while no text is known to be accepted from here */
    bool accepts;
};

/* They are in the order of `from`. */
struct edge {
    uint32_t from, to;
    uint32_t earlier_edge_in; /* to the same pair; it counts from 1 */
    uint8_t least, most;
};

struct product {
    struct matcher *matchers[2];
    bool subtracts;
    struct buffer pairs, edges;
    uint32_t buckets[N_BUCKETS];
};

static struct pair *pair_at(const struct product *p, size_t index) {
    return BUFFER_ITEMS(&p->pairs, struct pair) + index;
}

static size_t n_pairs(const struct product *p) {
    return BUFFER_COUNT(&p->pairs, struct pair);
}

static struct edge *edge_at(const struct product *p, size_t index) {
    return BUFFER_ITEMS(&p->edges, struct edge) + index;
}

static size_t n_edges(const struct product *p) {
    return BUFFER_COUNT(&p->edges, struct edge);
}

static uint32_t find_pair(struct product *p, uint32_t first, uint32_t second) {
    if (first == STATE_DEAD || (second == STATE_DEAD && !p->subtracts))
        return NO_PAIR;
    uint32_t *bucket = &p->buckets[(first * 0x9E3779B1U + second) % N_BUCKETS];
    for (uint32_t i = *bucket; i; i = pair_at(p, i - 1)->chain)
        if (pair_at(p, i - 1)->states[0] == first && pair_at(p, i - 1)->states[1] == second)
            return i - 1;
    BUFFER_PUSH(&p->pairs, struct pair, .states = {first, second}, .chain = *bucket,
                .accepts = matcher_accepts(p->matchers[0], first) &&
                           matcher_accepts(p->matchers[1], second) != p->subtracts);
    if (p->pairs.failed)
        return NO_PAIR;
    *bucket = (uint32_t)n_pairs(p);
    return *bucket - 1;
}

static void add_edges(struct product *p, uint32_t from) {
    const struct pair pair = *pair_at(p, from);
    uint32_t previous = NO_PAIR;
    for (int byte = 0; byte <= UINT8_MAX && !p->edges.failed; byte++) {
        const uint32_t first = matcher_next(p->matchers[0], pair.states[0], (uint8_t)byte);
        const uint32_t to =
            first == STATE_DEAD
                ? NO_PAIR
                : find_pair(p, first, matcher_next(p->matchers[1], pair.states[1], (uint8_t)byte));
        if (to != NO_PAIR && to == previous) {
            edge_at(p, n_edges(p) - 1)->most = (uint8_t)byte;
        } else if (to != NO_PAIR) {
            BUFFER_PUSH(&p->edges, struct edge, .from = from, .to = to,
                        .earlier_edge_in = pair_at(p, to)->last_edge_in, .least = (uint8_t)byte,
                        .most = (uint8_t)byte);
            pair_at(p, to)->last_edge_in = (uint32_t)n_edges(p);
        }
        previous = to;
    }
}

static bool explore(struct product *p) {
    find_pair(p, matcher_start(p->matchers[0]), matcher_start(p->matchers[1]));
    for (uint32_t i = 0; i < n_pairs(p); i++) {
        if (n_pairs(p) > MAX_PAIRS || n_edges(p) > MAX_EDGES)
            return false;
        add_edges(p, i);
    }
    return !p->pairs.failed && !p->edges.failed && !matcher_has_failed(p->matchers[0]) &&
           !matcher_has_failed(p->matchers[1]);
}

/* Gives a rule to each pair that accepts, and to each that leads to one with a rule. */
static void declare_live_pairs(struct product *p, struct grammar *g) {
    struct buffer queue = {0};
    for (uint32_t i = 0; i < n_pairs(p); i++)
        if (pair_at(p, i)->accepts) {
            pair_at(p, i)->rule = grammar_declare_ending(g);
            BUFFER_PUSH(&queue, uint32_t, i);
        }
    for (size_t i = 0; i < BUFFER_COUNT(&queue, uint32_t); i++)
        for (uint32_t in = pair_at(p, BUFFER_ITEMS(&queue, uint32_t)[i])->last_edge_in; in;
             in = edge_at(p, in - 1)->earlier_edge_in) {
            const uint32_t from = edge_at(p, in - 1)->from;
            if (pair_at(p, from)->rule != RULE_NOTHING)
                continue;
            pair_at(p, from)->rule = grammar_declare_ending(g);
            if (pair_at(p, from)->rule != RULE_NOTHING)
                BUFFER_PUSH(&queue, uint32_t, from);
        }
    g->rules.failed |= queue.failed;
    buffer_free(&queue);
}

static uint32_t write_rules(struct product *p, struct grammar *g) {
    declare_live_pairs(p, g);
    for (size_t i = 0, next = 0; i < n_pairs(p); i++) {
        uint32_t any = pair_at(p, i)->accepts ? RULE_EMPTY : RULE_NOTHING;
        for (; next < n_edges(p) && edge_at(p, next)->from == i; next++) {
            const struct edge *edge = edge_at(p, next);
            const uint32_t then = pair_at(p, edge->to)->rule;
            if (then != RULE_NOTHING)
                any = CHOICE(g, SEQUENCE(g, grammar_byte(g, edge->least, edge->most), then), any);
        }
        grammar_define(g, pair_at(p, i)->rule, any);
    }
    return n_pairs(p) ? pair_at(p, 0)->rule : RULE_NOTHING;
}

static struct matcher *follow(const struct grammar *g, uint32_t rule) {
    return matcher_new(&(struct grammar){.rules = g->rules, .root = rule});
}

static bool multiply(struct grammar *g, uint32_t *rule, uint32_t other, bool subtracts) {
    if (g->rules.failed || g->n_pairs > MAX_ALL_PAIRS)
        return false;
    struct product p = {.matchers = {follow(g, *rule), follow(g, other)}, .subtracts = subtracts};
    /* The matchers point into the rules, so they are done with before any is added. */
    const bool ok =
        p.matchers[0] && p.matchers[1] && explore(&p) &&
        grammar_has_room(g, RULES_PER_EDGE * n_edges(&p) + RULES_PER_PAIR * n_pairs(&p));
    matcher_free(p.matchers[0]);
    matcher_free(p.matchers[1]);
    g->n_pairs += ok ? LEAST_PAIRS + n_pairs(&p) : MAX_PAIRS;
    if (ok)
        *rule = write_rules(&p, g);
    buffer_free(&p.pairs);
    buffer_free(&p.edges);
    return ok;
}

bool grammar_intersect(struct grammar *grammar, uint32_t *rule, uint32_t other) {
    return multiply(grammar, rule, other, false);
}

bool grammar_subtract(struct grammar *grammar, uint32_t *rule, uint32_t other) {
    return multiply(grammar, rule, other, true);
}
