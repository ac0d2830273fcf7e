cmocka = dependency('cmocka', required: get_option('unit_tests'))
if not cmocka.found()
    subdir_done()
endif

variables = {
    'CUDA_VISIBLE_DEVICES': '',
    'OPENBLAS_THREAD_TIMEOUT': '4', # its idle threads sleep at once
    'RPC_SERVER': rpc_server.full_path(),
    'XDG_CACHE_HOME': meson.current_build_dir() / 'cache',
}

# Each name is a program, test_<name>.c.
foreach name : [
    'access',
    'attention',
    'base',
    'discovery',
    'drafts',
    'draft_learning',
    'encoding',
    'endpoint',
    'executor',
    'flags',
    'gbnf',
    'gguf',
    'grammar',
    'keys',
    'lease',
    'mesh',
    'narrow',
    'paces',
    'peer_copy',
    'plan',
    'plan_modes',
    'pool',
    'recurrent',
    'retention',
    'row_operations',
    'sampler',
    'saver',
    'scheduler',
    'self_test',
    'sequences',
    'shares',
    'store',
    'profile',
    'member',
    'tokenizer',
    'vocabulary_split',
]
    program = executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        dependencies: [master, worker, cmocka],
        link_args: name == 'store' ? ['-Wl,--wrap=platform_available_bytes'] : [],
    )
    test(name, program, env: variables, depends: rpc_server, timeout: 120)
endforeach
