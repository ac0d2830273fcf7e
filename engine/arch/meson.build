core_sources += files(
    'architectures.c',
    'blueprint.c',
    'builder.c',
    'model.c',
    'pooling.c',
    'rope.c',
    'settings.c',
)
