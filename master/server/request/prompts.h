/* The size of a request's prompts, with a first look at it before any is made. */
#pragma once

#include "engine/text/tokenizer/gauge.h"
#include "master/server/request/api_request.h"

/* Fails if a prompt that `read` would make of the body is far too long for the gauge's context.
 * What is malformed is left for `read` to refuse. */
MUST_CHECK bool prompts_gauge(api_request_reader *read, const json_t *body, struct gauge *gauge,
                              struct error *err);

/* Cuts each prompt to that many tokens. A token that closes it stays, as a model may pool there. */
void prompts_truncate(struct api_request *request, const struct tokenizer *tokenizer, size_t most);

/* Whether a request to rerank has its documents in "texts". */
bool prompts_are_bare_texts(const json_t *body);
