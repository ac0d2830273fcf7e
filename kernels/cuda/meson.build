cuda_sources = files(
    'attention.cu',
    'attention_plain.cu',
    'attention_tensor.cu',
    'cache.cu',
    'experts.cu',
    'logits.cu',
    'matrix.cu',
    'product.cu',
    'recurrent.cu',
    'rows.cu',
    'staged.cu',
    'staged_many.cu',
    'streamed.cu',
    'streamed_floats.cu',
    'streamed_halves.cu',
    'transfer.cu',
)

# nvcc runs as a plain program, since Meson's own CUDA support lags behind the toolkit's releases.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
has_cuda = nvcc.found()
if not has_cuda
    subdir_done()
endif

# It prints "Cuda compilation tools, release 11.5, V11.5.119". Ubuntu 22.04 packages that one.
nvcc_banner = run_command(nvcc, '--version', check: false).stdout()
nvcc_release = nvcc_banner.contains(' release ') ? nvcc_banner.split(' release ')[1].split(',')[0] : ''
has_cuda = nvcc_release != '' and nvcc_release.version_compare('>= 12')
if not has_cuda
    nvcc_problem = '@0@ @1@, and the GPU module needs CUDA 12 or newer'.format(
        nvcc.full_path(),
        nvcc_release == '' ? 'does not tell its release' : 'is of CUDA ' + nvcc_release,
    )
    if get_option('cuda').enabled()
        error(nvcc_problem + '. Put a newer nvcc first in PATH, or give -Dcuda=disabled.')
    endif
    message('Building without CUDA: ' + nvcc_problem + '.')
    subdir_done()
endif

fs = import('fs')
toolkit = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
cuda_library_folders = [toolkit / 'lib64', toolkit / 'lib']
cudart = cc.find_library('cudart_static', dirs: cuda_library_folders, required: get_option('cuda'))
has_cuda = cudart.found()
if not has_cuda
    subdir_done()
endif

nvcc_flags = ['-std=c++17', '-O3', '-lineinfo', '-I@SOURCE_DIR@']
nvcc_flags += ['-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-Wall,-Wextra']
if get_option('werror')
    nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
architectures = get_option('gpu_architectures')
if architectures == ['90a'] # the one that the kernels are tuned for
    nvcc_flags += '-Xptxas=--warn-on-spills'
endif
foreach architecture : architectures
    target = architecture == '90' ? '90a' : architecture # with the instructions that only it has
    nvcc_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(target)
endforeach
if not architectures[-1].endswith('a') # such code is for one GPU alone
    nvcc_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[-1])
endif

ccache = find_program('ccache', required: false) # as Meson does for C
if ccache.found()
    nvcc_flags = [nvcc.full_path()] + nvcc_flags
endif
compile_cuda = generator(
    ccache.found() ? ccache : nvcc,
    output: '@BASENAME@.o',
    depfile: '@BASENAME@.d',
    arguments: nvcc_flags + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
)

cuda_runtime = declare_dependency(
    include_directories: toolkit == '/usr' ? [] : include_directories(toolkit / 'include', is_system: true),
    dependencies: [cudart, threads, cc.find_library('dl', required: false), cc.find_library('rt')],
    link_args: '-lstdc++',
)
cuda_kernels = declare_dependency(
    sources: compile_cuda.process(cuda_sources),
    dependencies: cuda_runtime,
)
