executable('roofline', 'roofline.c', dependencies: core)

# For scripts/compare-cluster and scripts/compare-drafts. They are never installed.
if host_machine.system() == 'linux' and get_option('b_sanitize') == 'none'
    wrapping = []
    foreach name : [
        'clock_seconds',
        'executor_resume',
        'executor_run',
        'executor_watch',
        'linger',
        'linger_on',
        'speed_measure',
    ]
        wrapping += '-Wl,--wrap=' + name
    endforeach
    foreach name, library : {'master': master, 'worker': worker}
        executable(
            'paced-' + name,
            'pace.c',
            '..' / name / 'main.c',
            dependencies: library,
            link_args: wrapping,
        )
    endforeach
endif
