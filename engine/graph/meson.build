core_sources += files(
    'layout.c',
    'operations.c',
    'shapes.c',
    'state.c',
    'step_tracker.c',
    'strips.c',
)
