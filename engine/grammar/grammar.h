/* A context-free grammar over bytes. A rule is a number, and is built from earlier ones.
 *
 * Building never reports failure: grammar_finish does. After that a grammar does not change, and
 * may be used from any thread. No rule may reach itself at the start of a sequence. */
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"

enum rule_kind {
    RULE_NOTHING, /* matches no text; also the number of the only such rule */
    RULE_EMPTY,   /* matches "", likewise */
    RULE_BYTE,    /* from `least` to `most` */
    RULE_SEQUENCE,
    RULE_CHOICE,
    RULE_REPEAT, /* `first`, from `least` to `most` times */
    RULE_ALIAS,
};
#define UNBOUNDED UINT32_MAX

struct rule {
    uint32_t first, second, least, most;
    uint8_t kind;
    bool can_end; /* some text matches it */
};

struct grammar {
    struct buffer rules; /* of struct rule */
    uint32_t root;
    bool is_too_large;
    size_t work;    /* for those who build it, to bound their time by */
    size_t n_pairs; /* likewise, for intersection.c */
};

void grammar_init(struct grammar *grammar);
void grammar_clear(struct grammar *grammar); /* also one that is `{0}` */
MUST_CHECK bool grammar_finish(struct grammar *grammar, uint32_t root, struct error *err);
/* Whether so many rules that it could do without would leave half of its room to the others. */
bool grammar_has_room(const struct grammar *grammar, size_t n_rules);

uint32_t grammar_byte(struct grammar *grammar, uint8_t least, uint8_t most);
uint32_t grammar_bytes(struct grammar *grammar, const char *bytes, size_t size);
uint32_t grammar_text(struct grammar *grammar, const char *text);
uint32_t grammar_repeat(struct grammar *grammar, uint32_t rule, uint32_t least, uint32_t most);
uint32_t grammar_optional(struct grammar *grammar, uint32_t rule);

uint32_t grammar_join(struct grammar *grammar, enum rule_kind kind, const uint32_t *rules,
                      size_t count);
#define GRAMMAR_JOIN(grammar, kind, ...)                         \
    grammar_join(grammar, kind, (const uint32_t[]){__VA_ARGS__}, \
                 sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))
#define SEQUENCE(grammar, ...) GRAMMAR_JOIN(grammar, RULE_SEQUENCE, __VA_ARGS__)
#define CHOICE(grammar, ...) GRAMMAR_JOIN(grammar, RULE_CHOICE, __VA_ARGS__)

/* A rule that can be used before it is defined. */
uint32_t grammar_declare(struct grammar *grammar);
uint32_t grammar_declare_ending(struct grammar *grammar); /* one that some text will match */
void grammar_define(struct grammar *grammar, uint32_t declared, uint32_t rule);
/* A declared rule that can reach itself before any byte, or else RULE_NOTHING. */
uint32_t grammar_find_left_recursion(struct grammar *grammar);

/* Any bytes up to the first `marker`, that, and `then`. With `may_lack_it`, also any bytes without
 * the marker. */
uint32_t grammar_until(struct grammar *grammar, const char *marker, uint32_t then,
                       bool may_lack_it);

struct branch {
    const char *text;
    uint32_t then;
};
/* A branch's text and what follows it; or bytes up to the first that leaves all the texts, and then
 * `otherwise`; or less than a text. They are sorted, and none starts with another. */
uint32_t grammar_branch(struct grammar *grammar, const struct branch *branches, size_t count,
                        uint32_t otherwise);
/* As grammar_until, for whichever of several markers ends first, or the longest of those. */
uint32_t grammar_until_any(struct grammar *grammar, const struct branch *markers, size_t count,
                           bool may_lack_it);
/* Any bytes that do not hold the marker. */
uint32_t grammar_without(struct grammar *grammar, const char *marker, bool may_be_empty);
