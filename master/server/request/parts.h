/* What the files of this folder share. */
#pragma once

#include "master/server/request/api_request.h"
#include "master/server/request/fields.h"

/* prompts.c. The member `name` is a text, token ids, a mix of both, or a list of prompts. */
MUST_CHECK bool prompts_read(struct api_request *request, const struct served *served,
                             const json_t *body, const char *name, struct error *err);
/* A prompt for each document, with the query. */
MUST_CHECK bool prompts_read_pairs(struct api_request *request, const struct served *served,
                                   const json_t *body, struct error *err);
MUST_CHECK bool prompts_end_one(struct api_request *request, struct error *err);

/* sampling.c: the settings that all kinds of completion share. */
MUST_CHECK bool sampling_read(struct api_request *request, const struct served *served,
                              const json_t *body, struct error *err);

/* tools.c. It borrows from the body. */
struct tools {
    json_t *all;        /* NULL if there are none */
    bool are_barred;    /* the model hears of them, but may call none */
    bool is_required;   /* it must call one */
    const char *chosen; /* optional: the one that it must call */
    bool may_repeat;
};
MUST_CHECK bool tools_read(struct tools *tools, const json_t *body, struct error *err);
const char *tool_name(const json_t *tool);

/* messages.c: checks the messages, and gives them one shape. */
MUST_CHECK bool messages_prepare(json_t *body, const struct served *served,
                                 const struct tools *tools, struct error *err);

/* harmony_messages.c: the last part of that, for gpt-oss. It changes the tools too. */
MUST_CHECK bool harmony_messages_prepare(json_t *body, const struct tools *tools,
                                         struct error *err);

/* variables.c: those of the template, in an object that the caller frees. The settings borrow from
 * the body. */
json_t *variables_read(const struct served *served, const json_t *body,
                       struct reasoning_settings *reasoning, struct error *err);

/* form.c: sets the request's grammar, and for a chat its form and its budget. The request has its
 * prompt. */
MUST_CHECK bool form_read_chat(struct api_request *request, const struct served *served,
                               json_t *body, const struct tools *tools,
                               const struct reasoning_settings *reasoning, struct error *err);
MUST_CHECK bool form_read_text(struct api_request *request, const struct served *served,
                               json_t *body, struct error *err);
