kernel_flags = ['-fno-math-errno']
kernel_libraries = [libm]
if programs
    kernel_flags += '-DHAVE_OPENBLAS'
    kernel_libraries += dependency('openblas')
endif

# These are built once for each instruction set, with that set's flags and its header.
simd_sources = files(
    'simd/codebook_blocks.c',
    'simd/conversions.c',
    'simd/delta.c',
    'simd/floats.c',
    'simd/iq4_nl.c',
    'simd/iq4_xs.c',
    'simd/mxfp4.c',
    'simd/nvfp4.c',
    'simd/panels.c',
    'simd/q2_k.c',
    'simd/q3_k.c',
    'simd/q4_0.c',
    'simd/q4_1.c',
    'simd/q4_k.c',
    'simd/q5_0.c',
    'simd/q5_1.c',
    'simd/q5_k.c',
    'simd/q6_k.c',
    'simd/q8_0.c',
    'simd/rows.c',
    'simd/short_rows.c',
    'simd/tier.c',
)
shorts_source = files('simd/shorts.c') # for the sets with a fast dot product of int16
avx2_flags = ['-mavx2', '-mfma', '-mf16c']
avx512_flags = avx2_flags + ['-mavx512bw', '-mavx512vl', '-mavx512dq', '-mavx512vnni']
# On Arm, GCC moves loads up before it assigns registers, and then spills what it loaded.
neon_flags = ['-march=armv8.2-a+dotprod'] + cc.get_supported_arguments('-fno-schedule-insns')
# A row is a name, a header, flags, and sources of its own.
instruction_sets = {
    'x86_64': [
        ['avx2', 'avx2/vector.h', avx2_flags, shorts_source + files('avx2/quantise.c')],
        ['avxvnni', 'avx2/vector_vnni.h', avx2_flags + '-mavxvnni', shorts_source],
        ['avx512', 'avx512/vector.h', avx512_flags, shorts_source],
    ],
    'aarch64': [['neon', 'neon/vector.h', neon_flags, files('neon/quantise.c')]],
}
tiers = []
foreach set : instruction_sets.get(host_machine.cpu_family(), [])
    # A sanitizer's checks are slow to compile, and of no use in a set that this processor lacks,
    # which need not be optimised either. The check of pointer arithmetic takes a third of the time,
    # and a stray access is caught without it.
    unchecked = []
    if get_option('b_sanitize') != 'none'
        feature = {'avxvnni': '__AVXVNNI__', 'avx512': '__AVX512VNNI__'}.get(set[0], '')
        is_absent = feature != '' and cc.get_define(feature, args: '-march=native') == ''
        unchecked = is_absent ? ['-fno-sanitize=all', '-O0'] : ['-fno-sanitize=pointer-overflow']
    endif
    tiers += static_library(
        set[0],
        simd_sources + set[3],
        c_args: kernel_flags + set[2] + '-DSIMD_VECTOR="kernels/@0@"'.format(set[1])
            + unchecked,
        include_directories: root,
    )
endforeach

kernels_lib = static_library(
    'kernels',
    files(
        'attention.c',
        'blas.c',
        'codebooks.c',
        'decode.c',
        'elementary.c',
        'folded.c',
        'format.c',
        'functions.c',
        'kernels.c',
        'narrow.c',
        'nibbles.c',
        'packed.c',
        'page.c',
        'rope.c',
        'routing.c',
        'row_cache.c',
        'row_floats.c',
        'scalar/conversions.c',
        'scalar/delta.c',
        'scalar/products.c',
        'scalar/quantise.c',
        'scalar/rows.c',
        'scalar/short_rows.c',
        'selection.c',
        'streams.c',
        'top.c',
    ),
    c_args: kernel_flags,
    include_directories: root,
    link_whole: tiers,
    dependencies: kernel_libraries,
)
kernels = declare_dependency(link_with: kernels_lib, include_directories: root, dependencies: libm)
subdir('cuda')
