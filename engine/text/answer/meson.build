engine_sources += files(
    'harmony.c',
    'message.c',
)
