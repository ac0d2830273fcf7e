# The CUDA module, built for the host. $SHOAL_CUDA_MODULE puts one of these in the real one's place.
sanitizers = ['-fsanitize=address,alignment,bounds', '-fno-sanitize-recover=all']
cpp = meson.get_compiler('cpp')
if not cpp.has_multi_link_arguments(sanitizers)
    subdir_done()
endif

emulated_headers = [root, include_directories('include')]
host_flags = ['-fno-strict-aliasing', '-ffp-contract=off']
kernel_settings = {
    'c_args': sanitizers,
    'cpp_args': host_flags + sanitizers + [
        '-include', 'tests/gpu/emulation/language.h',
        '-Wno-unknown-pragmas',
        '-Wno-unused-but-set-variable', # GCC overlooks a static's uses in a generic lambda
        '-Wno-narrowing', # nvcc lets sizes become a dim3
    ],
    'include_directories': emulated_headers,
    'override_options': ['cpp_std=c++17', 'optimization=1'],
}

emulation = static_library(
    'emulation',
    files('devices.cpp', 'halves.cpp', 'streams.cpp', 'threads.cpp'),
    cpp_args: host_flags,
    include_directories: emulated_headers,
    override_options: ['cpp_std=c++17', 'optimization=2', 'b_sanitize=none'],
)

sed = find_program('sed')
as_cpp = generator(sed, output: '@BASENAME@.cpp', arguments: ['', '@INPUT@'], capture: true)
emulated_backend = static_library(
    'emulated_backend',
    as_cpp.process(cuda_sources),
    cuda_module_sources,
    kwargs: kernel_settings,
)

# The sound module, one that lacks an operation, and one for each planted bug: a file, and an edit that takes its place.
planted = {
    'sound': [],
    'no-modulate': ['engine/exec/cuda/pass.c', 'c', 's/= enqueue_modulate/= 0 ? enqueue_modulate : NULL/'],
    'read-past-end': ['kernels/cuda/rows.cu', 'cpp', 's/norm.weight.col/& + 1/'],
    'no-barrier': ['kernels/cuda/experts.cu', 'cpp', '/__syncthreads/d'],
    'host-pointer': ['engine/exec/cuda/enqueue_state.c', 'c', 's/pass->work->frequencies +/rope->frequencies +/'],
    'device-pointer': ['engine/exec/cuda/program.c', 'c', 's/within(program->tables.data/within(program->device_tables/'],
}
foreach name, bug : planted
    edited = []
    if bug.length() > 0
        edited = custom_target(
            input: meson.project_source_root() / bug[0],
            output: name + '.' + bug[1],
            command: [sed, bug[2], '@INPUT@'],
            capture: true,
        )
    endif
    shared_module(
        name,
        [edited, meson.project_source_root() / 'engine/exec/cuda/backend.c'],
        name_prefix: '',
        link_with: [emulated_backend, emulation],
        dependencies: [kernels, threads],
        link_args: sanitizers + ['-Wl,-Bsymbolic'],
        kwargs: kernel_settings,
    )
endforeach

executable(
    'check_emulated',
    '../bandwidth.c',
    link_whole: gpu_checks,
    link_with: emulation,
    dependencies: core,
    link_args: sanitizers,
    kwargs: kernel_settings,
)

shared_module('start_asan', 'start_asan.c', name_prefix: '', link_args: '-Wl,-z,initfirst')
