subdir('jinja')
subdir('tokenizer')
engine_sources += files(
    'encoding.c',
    'utf8.c',
)
