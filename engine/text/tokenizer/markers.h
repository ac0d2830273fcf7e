/* The tokens that shape a conversation, which a user's text must never become.
 *
 * A file should type them as control tokens, but publishers leave `special` off them, and
 * converters pass that on. So they are also known by their spelling, and by the fact that a chat
 * template writes them. Such a token becomes TOKEN_MARKUP: it counts in a template and is printed
 * when generated, but in a message it stays text. */
#pragma once

#include "engine/text/tokenizer/special.h"

/* Whether it is written as <|user|> or <｜User｜> is, which no ordinary word is. */
bool markers_has_bars(struct gguf_string text);

void markers_reserve_by_spelling(struct vocabulary *vocabulary);

/* `specials` are the vocabulary's, and stay valid. */
MUST_CHECK bool markers_reserve_in_template(struct vocabulary *vocabulary,
                                            const struct specials *specials,
                                            struct gguf_string source, struct error *err);

/* Appends the source of each of the file's chat templates. */
void markers_append_templates(const struct gguf *file, struct buffer *sources);
