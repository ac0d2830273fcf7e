core_sources += files(
    'buffer.c',
    'clock.c',
    'error.c',
    'platform.c',
    'units.c',
)
