cmocka = dependency('cmocka', required: get_option('unit_tests'))
if not cmocka.found()
    subdir_done()
endif

# Each name is a program, test_<name>.c.
foreach name : [
    'base',
    'encoding',
    'endpoint',
    'flags',
    'gguf',
    'keys',
    'sampler',
    'tokenizer',
]
    program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [master, cmocka])
    test(name, program, timeout: 120)
endforeach
