engine_sources += files(
    'candidates.c',
    'file_defaults.c',
    'mersenne.c',
    'sampler.c',
    'settings.c',
)
