master_sources += files(
    'chat_shapes.c',
    'completion.c',
    'embeddings.c',
    'native_shapes.c',
    'ranking.c',
    'routes.c',
    'shapes.c',
    'text_shapes.c',
)
