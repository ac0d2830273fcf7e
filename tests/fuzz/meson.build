# They are always compiled, so that the warnings and the linters see them.
fuzz_shared = static_library('fuzz', 'fuzz.c', 'serving.c', dependencies: [master, worker])
foreach name : ['gguf', 'master', 'request', 'schema', 'template', 'tokenizer', 'translation', 'worker']
    target = static_library('fuzz_' + name, name + '.c', dependencies: [master, worker])
    if get_option('fuzzers')
        executable(
            name,
            link_whole: target,
            link_with: fuzz_shared,
            dependencies: [master, worker],
            link_args: ['-fsanitize=fuzzer'] + (name == 'master' ? ['-Wl,--wrap=listener_send'] : []),
        )
    endif
endforeach
