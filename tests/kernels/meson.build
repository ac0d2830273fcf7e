kernel_checks = declare_dependency(
    link_with: static_library(
        'kernel_checks',
        files(
            'check.c',
            'delta.c',
            'functions.c',
            'products.c',
            'row_cache.c',
            'rows.c',
            'selection.c',
        ),
        dependencies: core,
    ),
    dependencies: core,
)
check_kernels = executable('check_kernels', 'main.c', dependencies: kernel_checks)
test('kernels', check_kernels, timeout: 120)

if programs
    executable('time_steps', 'time_steps.c', dependencies: master)
endif

if host_machine.cpu_family() == 'x86_64' and not meson.is_cross_build()
    subdir('simulated')
endif
