master_sources += files(
    'api_request.c',
    'fields.c',
    'form.c',
    'harmony_messages.c',
    'messages.c',
    'prompts.c',
    'sampling.c',
    'tools.c',
    'variables.c',
)
