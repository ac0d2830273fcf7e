master_sources += files(
    'input.c',
    'interrupt.c',
    'terminal.c',
)
