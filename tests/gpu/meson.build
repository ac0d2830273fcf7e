if has_cuda
    cuda_headers = cuda_runtime.partial_dependency(includes: true)
else
    cuda_headers = declare_dependency(include_directories: 'emulation/include')
endif
gpu_checks = static_library(
    'gpu_checks',
    files('experts.c', 'main.c', 'model.c', 'operations.c', 'recurrent.c', 'rig.c', 'timing.c', 'whole.c'),
    dependencies: [core, cuda_headers],
    build_by_default: false,
)

if has_cuda
    cublas = cc.find_library('cublas', dirs: cuda_library_folders, required: false)
    check_gpu = executable(
        'check_gpu',
        ['bandwidth.c'] + (cublas.found() ? ['blas.c'] : []),
        link_whole: gpu_checks,
        dependencies: [core, cuda_runtime, cublas],
    )
    test(
        'gpu',
        check_gpu,
        env: {'SHOAL_CUDA_MODULE': cuda_module.full_path()},
        depends: cuda_module,
        timeout: 600,
    )
endif

if programs and get_option('unit_tests').enabled() and add_languages('cpp', native: false)
    subdir('emulation')
endif
