/* One run of a template over a conversation, with given fits. */
#pragma once

#include "engine/text/answer/form.h"
#include "engine/text/chat/chat.h"
#include "engine/text/jinja/jinja.h"

struct renderer {
    const struct jinja *jinja;
    const struct buffer *bos, *eos; /* the text of those tokens */
    const struct thinking_markers *markers;
    const char *example; /* of a call, for FIT_LIST_TOOLS */
    bool is_probe;       /* as in struct jinja_input */
};

/* The request's variables, with its fitted "messages" and "tools". NULL if memory runs out. */
json_t *render_input(const struct chat_request *request, unsigned fits);

/* Replaces `prompt`, which the caller frees in any case. It fails if the template refuses the
 * conversation, or leaves some of it out. */
MUST_CHECK bool render_whole(const struct renderer *renderer, const struct chat_request *request,
                             unsigned fits, struct jinja_output *prompt, struct error *err);
