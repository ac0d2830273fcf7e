core_sources += files(
    'ffn.c',
    'keys.c',
    'model.c',
    'pooling.c',
    'rope.c',
    'settings.c',
    'values.c',
    'window.c',
)
