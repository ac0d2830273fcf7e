master_sources += files(
    'blocks.c',
    'chat_shapes.c',
    'completion.c',
    'embeddings.c',
    'infill.c',
    'native_shapes.c',
    'ranking.c',
    'routes.c',
    'shapes.c',
    'text_shapes.c',
    'translation.c',
)
