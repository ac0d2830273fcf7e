core_sources += files(
    'gguf.c',
    'identify.c',
    'ollama.c',
    'part.c',
    'split.c',
    'value.c',
    'writer.c',
)
