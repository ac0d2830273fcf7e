core_sources += files(
    'atomic_file.c',
    'buffer.c',
    'clock.c',
    'error.c',
    'flag_values.c',
    'flags.c',
    'flags_help.c',
    'folders.c',
    'mapping.c',
    'observer.c',
    'platform.c',
    'units.c',
)
