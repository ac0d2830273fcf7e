master_sources += files(
    'cluster.c',
    'local_gpus.c',
    'pipeline.c',
    'placement.c',
    'plan.c',
    'remote.c',
    'remote_device.c',
    'remote_lease.c',
    'upload.c',
)
