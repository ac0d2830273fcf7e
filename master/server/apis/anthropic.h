/* Anthropic's Messages API (see docs/reference/anthropic-api.md). */
#pragma once

#include "master/server/answer/completion.h"

translator anthropic_translate;
extern const struct shapes anthropic_shapes;
refusal_shaper shape_anthropic_refusal;
call_handler handle_messages, handle_messages_count;
