/* Reads calls in any style of format.h, and turns their arguments into JSON as they come. This is
 * the part of message.c that is inside a call. It takes its text from the message's held bytes. */
#pragma once

#include "engine/text/answer/form.h"
#include "engine/text/answer/literal.h"

struct call_reader {
    const struct call_style *style; /* NULL outside of calls */
    int place;
    const json_t *tool; /* as in the form */
    bool is_unfinished; /* the last call's arguments */
    unsigned types;     /* that the value at hand may have */
    struct buffer part; /* the key or the value so far, if it cannot be passed on yet */
    struct literal_scan scan;
};

enum verdict { VERDICT_NO, VERDICT_MAYBE, VERDICT_YES };

struct chat_message;

/* Whether the held text starts with a call of a listed tool. If so, that call has now begun. */
enum verdict calls_try_start(struct chat_message *message, const struct call_style *style);

/* Reads some of the held text. False if it has to wait for more. */
bool calls_step(struct chat_message *message);
