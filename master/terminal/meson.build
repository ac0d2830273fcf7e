master_sources += files(
    'escape.c',
    'input.c',
    'interrupt.c',
    'job_view.c',
    'output.c',
    'terminal.c',
)
