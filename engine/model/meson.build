core_sources += files(
    'keys.c',
    'model.c',
    'pooling.c',
    'rope.c',
    'settings.c',
    'window.c',
)
