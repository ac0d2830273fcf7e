core_sources += files(
    'architectures.c',
    'blueprint.c',
    'builder.c',
    'model.c',
    'rope.c',
    'settings.c',
)
