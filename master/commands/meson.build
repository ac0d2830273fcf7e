master_sources += files(
    'convert.c',
    'pull.c',
    'keygen.c',
    'tokenize.c',
)
