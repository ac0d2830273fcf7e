core_sources += files(
    'arena.c',
    'layout.c',
    'operations.c',
    'rules_attention.c',
    'rules_products.c',
    'rules_recurrent.c',
    'rules_rows.c',
    'rules_streams.c',
    'shapes.c',
    'state.c',
    'step_tracker.c',
    'strips.c',
)
