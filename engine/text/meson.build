subdir('jinja')
subdir('tokenizer')
engine_sources += files(
    'chat.c',
    'chat_continue.c',
    'encoding.c',
    'utf8.c',
)
