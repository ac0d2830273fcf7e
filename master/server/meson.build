master_libraries += dependency('libmicrohttpd', version: '>= 0.9.75')
subdir('answer')
subdir('apis')
subdir('http')
subdir('request')
subdir('service')
master_sources += files(
    'call.c',
    'json_build.c',
    'json_parse.c',
    'served.c',
)
master_sources += custom_target(
    'page',
    input: files(
        'page/api.js',
        'page/app.js',
        'page/chat.js',
        'page/cluster.js',
        'page/dom.js',
        'page/history.js',
        'page/icon.svg',
        'page/index.html',
        'page/markdown.js',
        'page/models.js',
        'page/settings.js',
        'page/style.css',
    ),
    output: 'page.c',
    command: [find_program('embed-page'), '@INPUT@'],
    capture: true,
)
