/* A chat at a terminal. */
#pragma once

#include "master/commands/run/conversation.h"
#include "master/commands/run/generator.h"

/* Talks until the user leaves, or for one turn. A question that is already in the conversation is
 * answered first. */
MUST_CHECK bool chat_run(const struct generator *generator, struct conversation *conversation,
                         bool is_single_turn, struct error *err);
