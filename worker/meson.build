worker_sources = files(
    'announcing.c',
    'cache_ledger.c',
    'copies.c',
    'devices.c',
    'lease.c',
    'links.c',
    'loading.c',
    'log.c',
    'model_folder.c',
    'replies.c',
    'requests.c',
    'runner.c',
    'server.c',
    'sources.c',
    'status.c',
    'stop.c',
    'strip_cache.c',
    'strip_flows.c',
)
worker_libraries = [proto, dependency('libxxhash', version: '>= 0.8')]
worker = declare_dependency(
    link_with: static_library('worker', worker_sources, dependencies: worker_libraries),
    dependencies: worker_libraries,
)
rpc_server = executable('rpc-server', 'main.c', dependencies: worker, install: true)

if host_machine.system() == 'linux'
    install_data('shoal-worker.service', install_dir: 'lib/systemd/system')
    install_data('shoal-worker.default', install_dir: doc_folder)
endif
