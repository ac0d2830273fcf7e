subdir('jinja')
subdir('tokenizer')
engine_sources += files(
    'utf8.c',
)
