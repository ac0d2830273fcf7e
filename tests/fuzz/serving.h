/* What the targets for the server share. */
#pragma once

#include "engine/grammar/grammar.h"
#include "master/server/served.h"
#include "tests/fuzz/fuzz.h"

const struct served *served_data_file(void);

/* Picks some tokens from logits that the input decides, and appends their text. The grammar is
 * optional. Returns whether the answer has ended. */
bool sample_some(const struct sampler_settings *settings, const struct grammar *grammar,
                 struct input input, struct buffer *text);
