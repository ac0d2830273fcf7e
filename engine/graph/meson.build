core_sources += files(
    'layout.c',
    'operations.c',
    'shapes.c',
    'step_state.c',
    'strips.c',
)
