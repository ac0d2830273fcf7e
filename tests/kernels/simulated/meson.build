# The x86 kernels that this processor cannot run, built through SIMDe.
simde = get_option('simde')
if simde.disabled() or (simde.auto() and not get_option('unit_tests').enabled())
    subdir_done()
endif

# A row is the macro that says that the host has the set, and its vector header.
simulated_sets = {
    'avxvnni': ['__AVXVNNI__', 'avx2/vector_vnni.h'],
    'avx512': ['__AVX512VNNI__', 'avx512/vector.h'],
}
has_simde = cc.has_header('simde/x86/avx512/dpbusd.h', required: simde)
# Copies, since clang-tidy reads a source once for each way in which it is built.
copy = generator(find_program('cp'), output: '@PLAINNAME@', arguments: ['@INPUT@', '@OUTPUT@'])

simulated = {}
foreach name, set : simulated_sets
    if simde.auto() and cc.get_define(set[0], args: '-march=native') != ''
        continue
    elif not has_simde
        test('simulated ' + name, find_program('sh'), args: ['-c', 'echo no SIMDe; exit 77'])
        continue
    endif
    simulated += {
        name: static_library(
            'simulated_' + name,
            copy.process(simd_sources + shorts_source),
            c_args: kernel_flags + avx2_flags + [
                '-DSIMD_VECTOR="kernels/@0@"'.format(set[1]),
                '-include', 'tests/kernels/simulated/intrinsics.h',
                '-DROLLED_KERNELS', # unrolled through SIMDe, they compile for minutes
                '-Wno-psabi', # 512-bit arguments, in a build without AVX-512
            ],
            include_directories: root,
            override_options: ['optimization=1'],
        ),
    }
endforeach

# Linked whole, they take the place of the real kernels of the same names.
simulated_libraries = []
foreach name, library : simulated
    simulated_libraries += library
endforeach
check_simulated = executable(
    'check_simulated',
    'main.c',
    link_whole: simulated_libraries,
    dependencies: kernel_checks,
)
foreach name : simulated.keys()
    test('simulated ' + name, check_simulated, args: name, timeout: 300)
endforeach
