core_sources += files(
    'arena.c',
    'layout.c',
    'operations.c',
    'shapes.c',
    'state.c',
    'step_tracker.c',
    'strips.c',
)
