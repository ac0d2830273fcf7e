master_libraries += dependency('libedit')
master_sources += files(
    'escape.c',
    'input.c',
    'interrupt.c',
    'job_view.c',
    'json_output.c',
    'line_editor.c',
    'output.c',
    'terminal.c',
)
