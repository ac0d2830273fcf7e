cmocka = dependency('cmocka', required: get_option('unit_tests'))
if not cmocka.found()
    subdir_done()
endif

# Each name is a program, test_<name>.c.
foreach name : [
    'attention',
    'base',
    'encoding',
    'endpoint',
    'executor',
    'flags',
    'gguf',
    'keys',
    'plan',
    'pool',
    'sampler',
    'scheduler',
    'self_test',
    'shares',
    'tokenizer',
]
    program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [master, cmocka])
    test(name, program, env: {'CUDA_VISIBLE_DEVICES': ''}, timeout: 120)
endforeach
