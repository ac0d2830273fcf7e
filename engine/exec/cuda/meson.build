cuda_module_sources = files(
    '../../base/error.c',
    'backend.c',
    'gpu.c',
    'graphs.c',
    'pass.c',
    'program.c',
    'tables.c',
    'workspace.c',
)
if not has_cuda
    subdir_done()
endif

cuda_module = shared_module(
    'shoal-cuda',
    cuda_module_sources,
    name_prefix: '',
    dependencies: [kernels, cuda_kernels],
    gnu_symbol_visibility: 'hidden',
    link_args: ['-Wl,--exclude-libs,ALL', '-Wl,--no-undefined'],
    install: true,
    install_dir: module_folder,
    install_rpath: ':'.join(cuda_library_folders),
)
