core_sources += files(
    'gguf.c',
    'identify.c',
    'part.c',
    'split.c',
    'value.c',
    'writer.c',
)
