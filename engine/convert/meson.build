engine_sources += files(
    'config.c',
    'config_rope.c',
    'convert.c',
    'encode.c',
    'family.c',
    'folder.c',
    'safetensors.c',
    'scheme.c',
    'tensors.c',
    'tokens.c',
    'vocabulary.c',
)
