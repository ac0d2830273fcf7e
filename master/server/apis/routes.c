#include "master/server/apis/routes.h"

#include "master/server/apis/anthropic.h"
#include "master/server/apis/ollama.h"
#include "master/server/apis/responses.h"

enum {
    WITHOUT_WEIGHTS = ROUTE_POST | ROUTE_NO_WEIGHTS,
    WITHOUT_MODEL = ROUTE_POST | ROUTE_NO_MODEL
};

const struct route api_routes[] = {
    {"/v1/messages", handle_messages, ROUTE_POST, shape_anthropic_refusal},
    {"/v1/messages/count_tokens", handle_messages_count, WITHOUT_WEIGHTS, shape_anthropic_refusal},

    {"/v1/responses", handle_responses, ROUTE_POST, shape_responses_refusal},
    {"/responses", handle_responses, ROUTE_POST, shape_responses_refusal},
    {"/v1/responses/input_tokens", handle_responses_count, WITHOUT_WEIGHTS,
     shape_responses_refusal},

    {"/api/chat", handle_ollama_chat, ROUTE_POST, shape_ollama_refusal},
    {"/api/generate", handle_ollama_generate, ROUTE_POST, shape_ollama_refusal},
    {"/api/embed", handle_ollama_embed, ROUTE_POST, shape_ollama_refusal},
    {"/api/embeddings", handle_ollama_one_embedding, ROUTE_POST, shape_ollama_refusal},
    {"/api/show", handle_ollama_show, WITHOUT_WEIGHTS, shape_ollama_refusal},
    {"/api/tags", handle_ollama_tags, ROUTE_NO_MODEL, shape_ollama_refusal},
    {"/api/ps", handle_ollama_loaded, ROUTE_NO_MODEL, shape_ollama_refusal},
    {"/api/version", handle_ollama_version, ROUTE_NO_MODEL | ROUTE_EARLY, shape_ollama_refusal},
    {"/api/pull", handle_ollama_other, WITHOUT_MODEL, shape_ollama_other_refusal},
    {"/api/push", handle_ollama_other, WITHOUT_MODEL, shape_ollama_other_refusal},
    {"/api/create", handle_ollama_other, WITHOUT_MODEL, shape_ollama_other_refusal},
    {"/api/copy", handle_ollama_other, WITHOUT_MODEL, shape_ollama_other_refusal},
    {"/api/delete", handle_ollama_other, WITHOUT_MODEL, shape_ollama_other_refusal},
    {"/api/blobs/", handle_ollama_other, WITHOUT_MODEL, shape_ollama_other_refusal},
    {0},
};
