master_sources += files(
    'client.c',
    'job.c',
    'monitor.c',
    'service.c',
    'stops.c',
    'work.c',
)
