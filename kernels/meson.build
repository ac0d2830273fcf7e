kernels_lib = static_library(
    'kernels',
    files('decode.c', 'format.c'),
    include_directories: root,
    dependencies: libm,
)
kernels = declare_dependency(link_with: kernels_lib, include_directories: root, dependencies: libm)
