/* Ollama's API (see docs/reference/ollama-api.md). */
#pragma once

#include "master/server/answer/completion.h"

/* They keep "model", the name that the client gave, and the flag "is_chat". */
translator ollama_translate_chat, ollama_translate_generate;
extern const struct shapes ollama_shapes;
refusal_shaper shape_ollama_refusal, shape_ollama_other_refusal;
json_t *shape_ollama_time(time_t time);

call_handler handle_ollama_chat, handle_ollama_generate;
call_handler handle_ollama_embed, handle_ollama_one_embedding;
call_handler handle_ollama_show, handle_ollama_tags, handle_ollama_loaded, handle_ollama_version,
    handle_ollama_other;
