/* What a user may ask of a model's thinking, and the template's variables that follow from that. */
#pragma once

#include "engine/text/chat/chat.h"

enum reasoning_mode { REASONING_AUTO, REASONING_ON, REASONING_OFF };

/* `{0}` leaves it all to the template and the model. */
struct reasoning_settings {
    enum reasoning_mode mode;
    const char *effort; /* optional; "none" is as REASONING_OFF */
    bool has_budget;
    size_t budget;              /* in tokens; 0 is as REASONING_OFF */
    const char *budget_message; /* optional: it ends thinking that has used its budget up */
};

/* Whether the model is to answer without thinking, as `skips_thinking` in a chat_request. */
bool reasoning_is_off(const struct reasoning_settings *settings);

/* Sets them in an object. False if memory runs out. */
MUST_CHECK bool reasoning_set_variables(const struct reasoning_settings *settings,
                                        const struct chat_template *chat, json_t *variables);
