master_sources += files(
    'convert.c',
    'keygen.c',
    'tokenize.c',
)
