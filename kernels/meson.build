kernel_flags = ['-fno-math-errno']
kernel_libraries = [libm]
if programs
    kernel_flags += '-DHAVE_OPENBLAS'
    kernel_libraries += dependency('openblas')
endif

# These are built once for each instruction set, with that set's flags and its vector.h.
simd_sources = files(
    'simd/floats.c',
    'simd/q4_0.c',
    'simd/q4_1.c',
    'simd/q4_k.c',
    'simd/q5_0.c',
    'simd/q5_1.c',
    'simd/q5_k.c',
    'simd/q6_k.c',
    'simd/q8_0.c',
    'simd/rows.c',
    'simd/tier.c',
)
tiers = []
if host_machine.cpu_family() == 'x86_64'
    tiers += static_library(
        'avx2',
        simd_sources + files('avx2/quantise.c'),
        c_args: kernel_flags + ['-DSIMD_VECTOR="kernels/avx2/vector.h"', '-mavx2', '-mfma', '-mf16c'],
        include_directories: root,
    )
endif

kernels_lib = static_library(
    'kernels',
    files(
        'attention.c',
        'blas.c',
        'decode.c',
        'elementary.c',
        'format.c',
        'kernels.c',
        'packed.c',
        'rope.c',
        'scalar/products.c',
        'scalar/quantise.c',
        'scalar/rows.c',
        'top.c',
    ),
    c_args: kernel_flags,
    include_directories: root,
    link_whole: tiers,
    dependencies: kernel_libraries,
)
kernels = declare_dependency(link_with: kernels_lib, include_directories: root, dependencies: libm)
subdir('cuda')
