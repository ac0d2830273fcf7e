master_sources += files(
    'batch.c',
    'generation.c',
    'pooling.c',
    'scheduler.c',
    'scoring.c',
    'selection.c',
    'sequences.c',
    'sharing.c',
    'state_paged.c',
    'state_recurrent.c',
    'state_ring.c',
)
