core_sources += files(
    'arena.c',
    'layout.c',
    'operations.c',
    'rules/attention.c',
    'rules/products.c',
    'rules/recurrent.c',
    'rules/rows.c',
    'rules/streams.c',
    'shapes.c',
    'state.c',
    'step_tracker.c',
    'strips.c',
)
