master_sources += files(
    'convert.c',
    'inspect/inspect.c',
    'inspect/json.c',
    'inspect/text.c',
    'pull.c',
    'keygen.c',
    'tokenize.c',
)
