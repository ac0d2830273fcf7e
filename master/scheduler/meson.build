master_sources += files(
    'batch.c',
    'outputs.c',
    'scheduler.c',
    'selection.c',
    'sequences.c',
    'sharing.c',
)
