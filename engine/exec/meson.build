core_sources += files(
    'backends.c',
    'cuda.c',
)
core_libraries += cc.find_library('dl', required: false)

core_sources += files(
    'all_reduce.c',
    'cpu/attention.c',
    'cpu/backend.c',
    'cpu/experts.c',
    'cpu/indexer.c',
    'cpu/logits.c',
    'cpu/memory.c',
    'cpu/pool.c',
    'cpu/pooling.c',
    'cpu/positions.c',
    'cpu/products.c',
    'cpu/program.c',
    'cpu/recurrent.c',
    'cpu/row_attention.c',
    'cpu/row_cache.c',
    'cpu/rows.c',
    'cpu/streams.c',
    'cpu/tile.c',
    'cpu/transfer.c',
    'executor.c',
    'local_device.c',
    'nan_trace.c',
    'peer_message.c',
    'relay.c',
    'self_test.c',
    'speed.c',
    'transfer_queue.c',
    'weights.c',
)
if programs
    core_sources += files('cpu/cores.c')
    core_libraries += dependency('hwloc', version: '>= 2.5')
else
    core_sources += files('cpu/cores_plain.c')
endif

subdir('cuda')
