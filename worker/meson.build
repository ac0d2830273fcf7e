worker_sources = files(
    'cache_ledger.c',
    'devices.c',
    'lease.c',
    'loading.c',
    'log.c',
    'main.c',
    'model_folder.c',
    'requests.c',
    'runner.c',
    'server.c',
    'sources.c',
    'status.c',
    'stop.c',
    'strip_cache.c',
)

rpc_server = executable(
    'rpc-server',
    worker_sources,
    dependencies: [proto, dependency('libxxhash', version: '>= 0.8')],
    install: true,
)
