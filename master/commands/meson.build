master_sources += files(
    'convert.c',
)
