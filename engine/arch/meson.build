core_sources += files(
    'architectures.c',
    'blocks.c',
    'blueprint.c',
    'builder.c',
    'keys.c',
    'model.c',
    'models/gemma3.c',
    'models/gpt_oss.c',
    'pooling.c',
    'rope.c',
    'settings.c',
    'window.c',
)
