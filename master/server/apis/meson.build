master_sources += files(
    'anthropic_request.c',
    'anthropic_shapes.c',
    'ollama_embeddings.c',
    'ollama_models.c',
    'ollama_request.c',
    'ollama_shapes.c',
    'responses_request.c',
    'responses_shapes.c',
    'responses_tools.c',
    'routes.c',
)
