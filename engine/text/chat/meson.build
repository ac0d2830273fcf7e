engine_sources += files(
    'chat.c',
    'continuation.c',
)
