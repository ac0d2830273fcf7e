/* The flags that hold each answer to a GBNF grammar or a JSON schema. */
#pragma once

#include <jansson.h>

#include "engine/base/flags.h"
#include "engine/grammar/gbnf.h"

struct grammar_options {
    const char *gbnf, *gbnf_path, *schema, *schema_path;
};

extern const struct flag grammar_flags[]; /* fills a struct grammar_options */

int grammar_options_count(const struct grammar_options *options); /* of those that are given */
MUST_CHECK bool grammar_options_check(const struct grammar_options *options, struct error *err);

/* What the flags give: one of the two, or neither, as in `{0}`. */
struct grammar_source {
    const char *origin; /* the flag or the file; NULL if there is neither */
    struct buffer gbnf;
    json_t *schema;
};

/* It needs no model, so a wrong file is found early. `encoding` may be NULL. The source borrows
 * from the options. Clear it in any case. */
MUST_CHECK bool grammar_source_read(struct grammar_source *source,
                                    const struct grammar_options *options, const char *encoding,
                                    struct error *err);
void grammar_source_clear(struct grammar_source *source);

/* For a source with an origin. It warns if a part of a schema cannot be enforced. The grammar is
 * `{0}`, and gets finished; clear it in any case. */
MUST_CHECK bool grammar_source_compile(const struct grammar_source *source,
                                       const struct lexicon *lexicon, struct grammar *grammar,
                                       struct error *err);
