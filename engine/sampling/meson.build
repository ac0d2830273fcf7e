engine_sources += files(
    'candidates.c',
    'file_defaults.c',
    'mersenne.c',
    'odds.c',
    'sampler.c',
    'settings.c',
)
