master_sources += files(
    'batch.c',
    'scheduler.c',
    'sequences.c',
)
