# A copy, since clang-tidy 14 misreads va_start in a file that is built more than once.
cuda_module_sources = [configure_file(input: '../../base/error.c', output: 'error.c', copy: true)]
cuda_module_sources += files(
    '../../graph/arena.c',
    'backend.c',
    'enqueue_products.c',
    'enqueue_state.c',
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
)
