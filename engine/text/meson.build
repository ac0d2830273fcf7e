engine_libraries += dependency('icu-uc')
subdir('answer')
subdir('chat')
subdir('jinja')
subdir('tokenizer')
engine_sources += files(
    'encoding.c',
    'utf8.c',
)
