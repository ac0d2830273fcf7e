engine_sources += files(
    'chat.c',
    'continuation.c',
    'fit.c',
    'fit_tools.c',
    'probe.c',
    'render.c',
    'thinking.c',
    'tracers.c',
)
