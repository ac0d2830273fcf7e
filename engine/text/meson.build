subdir('jinja')
subdir('tokenizer')
engine_sources += files(
    'answer/harmony.c',
    'answer/message.c',
    'chat.c',
    'chat_continue.c',
    'encoding.c',
    'utf8.c',
)
