#include "engine/grammar/grammar.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_RULES = 1 << 19, MAX_MARKER_BYTES = 1 << 14 };

static struct rule *rules_of(const struct grammar *grammar) {
    return BUFFER_ITEMS(&grammar->rules, struct rule);
}

static bool can_end(const struct rule *rules, const struct rule *rule) {
    switch (rule->kind) {
    case RULE_SEQUENCE:
        return rules[rule->first].can_end && rules[rule->second].can_end;
    case RULE_CHOICE:
        return rules[rule->first].can_end || rules[rule->second].can_end;
    case RULE_REPEAT:
        return rule->least == 0 || rules[rule->first].can_end;
    case RULE_ALIAS:
        return rules[rule->first].can_end;
    default:
        return rule->kind != RULE_NOTHING;
    }
}

static uint32_t add(struct grammar *grammar, struct rule rule) {
    const size_t count = BUFFER_COUNT(&grammar->rules, struct rule);
    grammar->is_too_large |= count == MAX_RULES;
    if (grammar->is_too_large || grammar->rules.failed)
        return RULE_NOTHING;
    rule.can_end = can_end(rules_of(grammar), &rule);
    buffer_append(&grammar->rules, &rule, sizeof rule);
    return grammar->rules.failed ? RULE_NOTHING : (uint32_t)count;
}

void grammar_init(struct grammar *grammar) {
    *grammar = (struct grammar){0};
    add(grammar, (struct rule){.kind = RULE_NOTHING});
    add(grammar, (struct rule){.kind = RULE_EMPTY});
}

void grammar_clear(struct grammar *grammar) {
    buffer_free(&grammar->rules);
}

/* The rules that wait to learn whether a part of theirs can end. Rule i waits for its first part as
 * number 2i and for its second as 2i + 1, and 0 ends a list. */
struct waiters {
    uint32_t first, next[2];
    uint32_t next_news; /* in the list of rules that can end, and have yet to tell their waiters */
};

static bool find_endings(struct rule *rules, uint32_t count) {
    struct waiters *waiters = calloc(count, sizeof *waiters);
    if (!waiters)
        return false;
    uint32_t news = 0;
    for (uint32_t i = RULE_EMPTY; i < count; i++) {
        const uint32_t parts[] = {rules[i].first, rules[i].second};
        for (uint32_t side = 0; side < 2 && !rules[i].can_end; side++) {
            waiters[i].next[side] = waiters[parts[side]].first;
            waiters[parts[side]].first = 2 * i + side;
        }
        if (rules[i].can_end) {
            waiters[i].next_news = news;
            news = i;
        }
    }
    while (news) {
        uint32_t waiter = waiters[news].first;
        for (news = waiters[news].next_news; waiter;
             waiter = waiters[waiter / 2].next[waiter % 2]) {
            struct rule *rule = &rules[waiter / 2];
            if (rule->can_end || !can_end(rules, rule))
                continue;
            rule->can_end = true;
            waiters[waiter / 2].next_news = news;
            news = waiter / 2;
        }
    }
    free(waiters);
    return true;
}

bool grammar_finish(struct grammar *grammar, uint32_t root, struct error *err) {
    if (grammar->rules.failed)
        return fail_no_memory(err);
    if (grammar->is_too_large)
        return fail(err, "it is too large to enforce");
    struct rule *rules = rules_of(grammar);
    if (!find_endings(rules, (uint32_t)BUFFER_COUNT(&grammar->rules, struct rule)))
        return fail_no_memory(err);
    grammar->root = root;
    return rules[root].can_end || fail(err, "no answer can satisfy it");
}

bool grammar_has_room(const struct grammar *grammar, size_t n_rules) {
    return BUFFER_COUNT(&grammar->rules, struct rule) + n_rules <= MAX_RULES / 2;
}

uint32_t grammar_byte(struct grammar *grammar, uint8_t least, uint8_t most) {
    return least > most ? RULE_NOTHING
                        : add(grammar, (struct rule){.kind = RULE_BYTE, .least = least, most});
}

static uint32_t pair(struct grammar *grammar, enum rule_kind kind, uint32_t first,
                     uint32_t second) {
    const uint32_t neutral = kind == RULE_SEQUENCE ? RULE_EMPTY : RULE_NOTHING;
    if (first == neutral || second == neutral)
        return first == neutral ? second : first;
    if (first == RULE_NOTHING || second == RULE_NOTHING)
        return RULE_NOTHING;
    return add(grammar, (struct rule){first, second, .kind = (uint8_t)kind});
}

uint32_t grammar_join(struct grammar *grammar, enum rule_kind kind, const uint32_t *rules,
                      size_t count) {
    uint32_t rest = kind == RULE_SEQUENCE ? RULE_EMPTY : RULE_NOTHING;
    while (count-- > 0)
        rest = pair(grammar, kind, rules[count], rest);
    return rest;
}

uint32_t grammar_bytes(struct grammar *grammar, const char *bytes, size_t size) {
    uint32_t rest = RULE_EMPTY;
    while (size-- > 0)
        rest = SEQUENCE(grammar, grammar_byte(grammar, (uint8_t)bytes[size], (uint8_t)bytes[size]),
                        rest);
    return rest;
}

uint32_t grammar_text(struct grammar *grammar, const char *text) {
    return grammar_bytes(grammar, text, strlen(text));
}

uint32_t grammar_repeat(struct grammar *grammar, uint32_t rule, uint32_t least, uint32_t most) {
    if (least > most)
        return RULE_NOTHING;
    return add(grammar, (struct rule){rule, 0, least, most, .kind = RULE_REPEAT});
}

uint32_t grammar_optional(struct grammar *grammar, uint32_t rule) {
    return CHOICE(grammar, rule, RULE_EMPTY);
}

uint32_t grammar_declare(struct grammar *grammar) {
    return add(grammar, (struct rule){.kind = RULE_ALIAS});
}

uint32_t grammar_declare_ending(struct grammar *grammar) {
    const uint32_t declared = grammar_declare(grammar);
    if (declared != RULE_NOTHING)
        rules_of(grammar)[declared].can_end = true;
    return declared;
}

void grammar_define(struct grammar *grammar, uint32_t declared, uint32_t rule) {
    if (declared == RULE_NOTHING)
        return;
    rules_of(grammar)[declared].first = rule;
    rules_of(grammar)[declared].can_end = rules_of(grammar)[rule].can_end;
}

enum visit { VISIT_NONE, VISIT_OPEN, VISIT_MAY_BE_EMPTY, VISIT_NEEDS_BYTES };

static bool is_closed(uint8_t visit) {
    return visit == VISIT_MAY_BE_EMPTY || visit == VISIT_NEEDS_BYTES;
}

/* Says whether the rule may be empty; or VISIT_OPEN, and a `part` that can start it and that has
 * to be visited first. */
static enum visit visit_rule(const struct rule *rule, const uint8_t *visits, uint32_t *part) {
    if (rule->kind == RULE_EMPTY || (rule->kind == RULE_REPEAT && rule->most == 0))
        return VISIT_MAY_BE_EMPTY;
    if (rule->kind == RULE_NOTHING || rule->kind == RULE_BYTE)
        return VISIT_NEEDS_BYTES;
    *part = rule->first;
    if (!is_closed(visits[rule->first]))
        return VISIT_OPEN;
    const bool is_first_empty = visits[rule->first] == VISIT_MAY_BE_EMPTY;
    if (rule->kind == RULE_CHOICE || (rule->kind == RULE_SEQUENCE && is_first_empty))
        *part = rule->second;
    if (!is_closed(visits[*part]))
        return VISIT_OPEN;
    if ((rule->kind == RULE_CHOICE && is_first_empty) ||
        (rule->kind == RULE_REPEAT && rule->least == 0))
        return VISIT_MAY_BE_EMPTY;
    return visits[*part];
}

/* Only a declared rule can lead to a later one, so each circle has one. */
static uint32_t find_circle(const struct rule *rules, uint32_t start, uint8_t *visits,
                            uint32_t *path) {
    path[0] = start;
    for (size_t depth = 1; depth > 0;) {
        const uint32_t at = path[depth - 1];
        uint32_t part = RULE_NOTHING;
        visits[at] = (uint8_t)visit_rule(&rules[at], visits, &part);
        if (visits[at] != VISIT_OPEN) {
            depth--;
        } else if (visits[part] == VISIT_NONE) {
            path[depth++] = part;
        } else {
            while (depth > 1 && rules[path[depth - 1]].kind != RULE_ALIAS)
                depth--;
            return path[depth - 1];
        }
    }
    return RULE_NOTHING;
}

uint32_t grammar_find_left_recursion(struct grammar *grammar) {
    const uint32_t count = (uint32_t)BUFFER_COUNT(&grammar->rules, struct rule);
    uint8_t *visits = calloc(count + 1, sizeof *visits);
    uint32_t *path = calloc(count + 1, sizeof *path), found = RULE_NOTHING;
    grammar->rules.failed |= !visits || !path;
    for (uint32_t i = 0; visits && path && i < count && !found; i++)
        found = find_circle(rules_of(grammar), i, visits, path);
    free(visits);
    free(path);
    return found;
}

static uint32_t bytes_except(struct grammar *grammar, const bool is_taken[UINT8_MAX + 1]) {
    uint32_t any = RULE_NOTHING;
    for (int first = 0, end = 0; first <= UINT8_MAX; first = ++end) {
        while (end <= UINT8_MAX && !is_taken[end])
            end++;
        if (end > first)
            any = CHOICE(grammar, any, grammar_byte(grammar, (uint8_t)first, (uint8_t)(end - 1)));
    }
    return any;
}

/* The texts have their first `depth` bytes in common. */
static uint32_t branch_from(struct grammar *grammar, const struct branch *branches, size_t count,
                            size_t depth, uint32_t otherwise) {
    if (count > 0 && !branches->text[depth])
        return branches->then;
    bool is_taken[UINT8_MAX + 1] = {false};
    uint32_t taken = RULE_NOTHING;
    for (size_t first = 0, end = 0; first < count; first = end) {
        const uint8_t byte = (uint8_t)branches[first].text[depth];
        while (end < count && (uint8_t)branches[end].text[depth] == byte)
            end++;
        const uint32_t rest =
            branch_from(grammar, branches + first, end - first, depth + 1, otherwise);
        taken = CHOICE(grammar, taken, SEQUENCE(grammar, grammar_byte(grammar, byte, byte), rest));
        is_taken[byte] = true;
    }
    return CHOICE(grammar, RULE_EMPTY, taken,
                  SEQUENCE(grammar, bytes_except(grammar, is_taken), otherwise));
}

uint32_t grammar_branch(struct grammar *grammar, const struct branch *branches, size_t count,
                        uint32_t otherwise) {
    return branch_from(grammar, branches, count, 0, otherwise);
}

/* A state of Aho and Corasick's search for markers: the longest start of one that the text so far
 * ends with. State 0 is the empty start. */
struct search_state {
    uint32_t next[UINT8_MAX + 1];
    uint32_t fallback;           /* the next longest such start */
    uint32_t later;              /* the next state, by length */
    const struct branch *marker; /* that the text ends with, if any */
    uint32_t rule;
};

static uint32_t add_marker(struct search_state *states, uint32_t count,
                           const struct branch *marker) {
    uint32_t at = 0;
    for (const uint8_t *byte = (const uint8_t *)marker->text; *byte; byte++) {
        if (!states[at].next[*byte])
            states[at].next[*byte] = count++;
        at = states[at].next[*byte];
    }
    if (!states[at].marker)
        states[at].marker = marker;
    return count;
}

/* A byte that continues no marker does what it would in the fallback. */
static void add_fallbacks(struct search_state *states) {
    uint32_t at = 0, last = 0;
    do {
        struct search_state *state = &states[at];
        const struct search_state *fallback = &states[state->fallback];
        if (!state->marker)
            state->marker = fallback->marker;
        for (size_t byte = 0; byte <= UINT8_MAX; byte++) {
            const uint32_t child = state->next[byte], instead = at ? fallback->next[byte] : 0;
            if (child) {
                states[child].fallback = instead;
                last = states[last].later = child;
            } else {
                state->next[byte] = instead;
            }
        }
        at = state->later;
    } while (at);
}

/* One byte, and all that may follow it. */
static uint32_t search_step(struct grammar *grammar, const struct search_state *states,
                            uint32_t at) {
    const uint32_t *next = states[at].next;
    uint32_t any = RULE_NOTHING;
    for (int first = 0, end = 0; first <= UINT8_MAX; first = end) {
        while (end <= UINT8_MAX && next[end] == next[first])
            end++;
        const uint32_t bytes = grammar_byte(grammar, (uint8_t)first, (uint8_t)(end - 1));
        any = CHOICE(grammar, any, SEQUENCE(grammar, bytes, states[next[first]].rule));
    }
    return any;
}

/* `at_end` is RULE_EMPTY if the text may stop short of a marker. */
static uint32_t search(struct grammar *grammar, const struct branch *markers, size_t count,
                       uint32_t at_end, bool may_be_empty) {
    size_t room = 1;
    for (size_t i = 0; i < count; i++)
        room += strlen(markers[i].text);
    grammar->is_too_large |= room > MAX_MARKER_BYTES;
    struct search_state *states = grammar->is_too_large ? NULL : calloc(room, sizeof *states);
    grammar->rules.failed |= !states && !grammar->is_too_large;
    if (!states)
        return RULE_NOTHING;
    uint32_t n_states = 1;
    for (size_t i = 0; i < count; i++)
        n_states = add_marker(states, n_states, &markers[i]);
    add_fallbacks(states);
    for (uint32_t i = 0; i < n_states; i++)
        states[i].rule = states[i].marker ? states[i].marker->then : grammar_declare(grammar);
    for (uint32_t i = n_states; i-- > 0;)
        if (!states[i].marker)
            grammar_define(grammar, states[i].rule,
                           CHOICE(grammar, at_end, search_step(grammar, states, i)));
    const uint32_t rule = may_be_empty ? states->rule : search_step(grammar, states, 0);
    free(states);
    return rule;
}

uint32_t grammar_until_any(struct grammar *grammar, const struct branch *markers, size_t count,
                           bool may_lack_it) {
    return search(grammar, markers, count, may_lack_it ? RULE_EMPTY : RULE_NOTHING, true);
}

uint32_t grammar_until(struct grammar *grammar, const char *marker, uint32_t then,
                       bool may_lack_it) {
    return grammar_until_any(grammar, &(struct branch){.text = marker, .then = then}, 1,
                             may_lack_it);
}

uint32_t grammar_without(struct grammar *grammar, const char *marker, bool may_be_empty) {
    return search(grammar, &(struct branch){.text = marker, .then = RULE_NOTHING}, 1, RULE_EMPTY,
                  may_be_empty);
}
