core_sources += files(
    'classifier.c',
    'ffn.c',
    'keys.c',
    'model.c',
    'pooling.c',
    'rope.c',
    'settings.c',
    'values.c',
    'window.c',
)
