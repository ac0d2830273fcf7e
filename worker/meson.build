worker_sources = files(
    'devices.c',
    'lease.c',
    'log.c',
    'main.c',
    'requests.c',
    'runner.c',
    'server.c',
    'stop.c',
)

executable('rpc-server', worker_sources, dependencies: proto, install: true)
