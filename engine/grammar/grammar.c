#include "engine/grammar/grammar.h"

#include <string.h>

enum { MAX_RULES = 1 << 19, MAX_PASSES = 64 };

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

/* Each pass settles one more level of recursion. A rule that needs more is merely never taken. */
bool grammar_finish(struct grammar *grammar, uint32_t root, struct error *err) {
    if (grammar->rules.failed)
        return fail_no_memory(err);
    if (grammar->is_too_large)
        return fail(err, "it is too large to enforce");
    struct rule *rules = rules_of(grammar);
    bool has_changed = true;
    for (int pass = 0; has_changed && pass < MAX_PASSES; pass++) {
        has_changed = false;
        for (size_t i = 0; i < BUFFER_COUNT(&grammar->rules, struct rule); i++)
            if (!rules[i].can_end && can_end(rules, &rules[i]))
                has_changed = rules[i].can_end = true;
    }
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

/* What follows text that is none of the branches. */
struct exits {
    uint32_t at_end; /* RULE_EMPTY if the text may stop short of a branch */
    uint32_t otherwise;
    uint8_t restart_byte; /* which leads to `restart` instead, unless that is RULE_NOTHING */
    uint32_t restart;
};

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
                            size_t depth, const struct exits *exits) {
    if (!branches->text[depth])
        return branches->then;
    const uint8_t again = exits->restart_byte;
    bool is_taken[UINT8_MAX + 1] = {false};
    is_taken[again] = exits->restart != RULE_NOTHING;
    uint32_t taken = SEQUENCE(grammar, grammar_byte(grammar, again, again), exits->restart);
    for (size_t first = 0, end = 0; first < count; first = end) {
        const uint8_t byte = (uint8_t)branches[first].text[depth];
        while (end < count && (uint8_t)branches[end].text[depth] == byte)
            end++;
        const uint32_t rest = branch_from(grammar, branches + first, end - first, depth + 1, exits);
        taken = CHOICE(grammar, taken, SEQUENCE(grammar, grammar_byte(grammar, byte, byte), rest));
        is_taken[byte] = true;
    }
    return CHOICE(grammar, exits->at_end, taken,
                  SEQUENCE(grammar, bytes_except(grammar, is_taken), exits->otherwise));
}

uint32_t grammar_branch(struct grammar *grammar, const struct branch *branches, size_t count,
                        uint32_t otherwise) {
    return branch_from(grammar, branches, count, 0,
                       &(struct exits){RULE_EMPTY, otherwise, .restart = RULE_NOTHING});
}

/* The markers' first byte starts the search anew, wherever it comes. */
uint32_t grammar_until_any(struct grammar *grammar, const struct branch *markers, size_t count,
                           bool may_lack_it) {
    const uint32_t none_seen = grammar_declare(grammar), one_seen = grammar_declare(grammar);
    const struct exits exits = {may_lack_it ? RULE_EMPTY : RULE_NOTHING, none_seen,
                                (uint8_t)markers->text[0], one_seen};
    grammar_define(grammar, one_seen, branch_from(grammar, markers, count, 1, &exits));
    grammar_define(grammar, none_seen, branch_from(grammar, markers, 0, 0, &exits));
    return none_seen;
}

uint32_t grammar_until(struct grammar *grammar, const char *marker, uint32_t then,
                       bool may_lack_it) {
    return grammar_until_any(grammar, &(struct branch){marker, then}, 1, may_lack_it);
}
