executable('roofline', 'roofline.c', dependencies: core)

# For scripts/compare-drafts. They are never installed.
if host_machine.system() == 'linux'
    foreach name, library : {'master': master, 'worker': worker}
        executable(
            'paced-' + name,
            'pace.c',
            '..' / name / 'main.c',
            dependencies: library,
            link_args: '-Wl,--wrap=executor_run',
        )
    endforeach
endif
