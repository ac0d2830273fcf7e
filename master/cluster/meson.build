master_sources += files(
    'remote.c',
    'remote_device.c',
    'remote_lease.c',
)
