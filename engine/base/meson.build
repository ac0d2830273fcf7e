core_sources += files(
    'buffer.c',
    'clock.c',
    'error.c',
    'flag_values.c',
    'flags.c',
    'flags_help.c',
    'mapping.c',
    'platform.c',
    'units.c',
)
