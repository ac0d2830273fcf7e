master_sources += files(
    'job.c',
    'monitor.c',
    'service.c',
    'stops.c',
)
