/* Turns a request of another API into the body that Chat Completions or /v1/completions would get,
 * so that one reader checks all of them and makes their prompts.
 *
 * The new body starts as a copy of the client's. Members that a translator leaves alone, such as
 * `top_k` or `chat_template_kwargs`, therefore work on every route. The translation notes where the
 * others came from, and an error of the reader's then names them as the client wrote them.
 *
 * As with a buffer, running out of memory is noticed once, at the end. */
#pragma once

#include "master/server/call.h"
#include "master/server/request/api_request.h"

struct translation {
    const struct served *served;
    const json_t *from; /* the client's body */
    json_t *body;
    json_t *kept; /* an object, for what the reply needs to know of the request */

    json_t *message; /* the last one, while it is being written */
    struct buffer text, thinking;
    bool has_answer, needs_line_end, failed;
};

typedef bool translator(struct translation *t, struct error *err);

/* Replaces the call's body, or refuses the call. `kept` is optional, and the caller's to free. */
MUST_CHECK bool translation_apply(struct call *call, translator *translate, json_t **kept);
/* Reads such a body: as a chat if it has messages, and otherwise as a text. */
api_request_reader translation_read;

/* These take the value over. */
void translation_put(struct translation *t, json_t *object, const char *name, json_t *value);
void translation_set(struct translation *t, const char *name, json_t *value);
/* Sets a member to the client's member `origin`, or removes it if that value is NULL. */
void translation_take(struct translation *t, const char *name, json_t *value, const char *origin);
/* Sets `response_format`, and takes it over. */
void translation_set_format(struct translation *t, json_t *format, const char *origin);
/* Keeps the body's "model", for a reply that repeats it. */
MUST_CHECK bool translation_keep_model(struct translation *t, struct error *err);
/* For an API whose reply has room for one answer. */
void translation_ask_for_one(struct translation *t);

/* Gives the body an empty list of messages, and one of tools. */
void translation_start_chat(struct translation *t);
/* Starts a message, which the client has as item `index` of the list `origin`, or with NO_INDEX as
 * that member. The assistant's neighbouring messages are joined, and empty ones of the system's are
 * left out. */
#define NO_INDEX SIZE_MAX
void translation_start_message(struct translation *t, const char *role, const char *origin,
                               size_t index);
/* Starts a tool's message. The call's id and the tool's name are optional. */
void translation_start_result(struct translation *t, json_t *id, json_t *name, const char *origin,
                              size_t index);

/* These add to the message. Parts of text get a line each, except within one of the assistant's. */
void translation_add_bytes(struct translation *t, const char *text, size_t size);
void translation_add_text(struct translation *t, const json_t *string);
void translation_add_thinking(struct translation *t, const char *text, size_t size);
/* It takes the name and the arguments over. They are an object, or its JSON. */
void translation_add_call(struct translation *t, json_t *id, json_t *name, json_t *arguments);
/* For content that is not text. At the start of a conversation that is an error. Later it becomes a
 * note, since an agent would send it again with each turn, and could never go on. */
MUST_CHECK bool translation_leave_out(struct translation *t, const char *type, struct error *err);

/* It takes the function over. The client has the tool at `origin`, such as "tools[2]", with its
 * schema in the member `schema_name`. */
void translation_add_tool(struct translation *t, json_t *function, const char *origin,
                          const char *schema_name);
void translation_choose_tool(struct translation *t, json_t *name); /* takes it over */
