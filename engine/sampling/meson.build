engine_sources += files(
    'candidates.c',
    'dry.c',
    'file_defaults.c',
    'mersenne.c',
    'odds.c',
    'order.c',
    'sampler.c',
    'settings.c',
)
