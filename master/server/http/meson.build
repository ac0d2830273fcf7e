master_sources += files(
    'access.c',
    'http.c',
    'idle_watch.c',
    'metrics.c',
    'port.c',
    'routes.c',
    'text_routes.c',
)
