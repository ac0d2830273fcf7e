master_sources += files(
    'escape.c',
    'input.c',
    'interrupt.c',
    'job_view.c',
    'terminal.c',
)
