master_sources += files(
    'input.c',
    'interrupt.c',
    'job_view.c',
    'terminal.c',
)
