#include "master/server/answer/routes.h"

#include "master/server/answer/completion.h"
#include "master/server/answer/embeddings.h"
#include "master/server/answer/ranking.h"

const struct route answer_routes[] = {
    {"/v1/chat/completions", handle_chat_completion, .traits = ROUTE_POST},
    {"/chat/completions", handle_chat_completion, .traits = ROUTE_POST},
    {"/v1/completions", handle_text_completion, .traits = ROUTE_POST},
    {"/completion", handle_native_completion, .traits = ROUTE_POST},
    {"/completions", handle_native_completion, .traits = ROUTE_POST},
    {"/infill", handle_infill, .traits = ROUTE_POST},
    {"/v1/embeddings", handle_embeddings, .traits = ROUTE_POST},
    {"/embedding", handle_native_embeddings, .traits = ROUTE_POST},
    {"/embeddings", handle_native_embeddings, .traits = ROUTE_POST},
    {"/v1/rerank", handle_rerank, .traits = ROUTE_POST},
    {"/v1/reranking", handle_rerank, .traits = ROUTE_POST},
    {"/rerank", handle_rerank, .traits = ROUTE_POST},
    {"/reranking", handle_rerank, .traits = ROUTE_POST},
    {0},
};
