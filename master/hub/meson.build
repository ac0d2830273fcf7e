master_libraries += dependency('libcurl', version: '>= 7.62')
master_sources += files(
    'cache.c',
    'choice.c',
    'client.c',
    'companion.c',
    'download.c',
    'headers.c',
    'hub.c',
    'listing.c',
    'name.c',
    'origin.c',
    'other_caches.c',
    'places.c',
    'reply.c',
    'settings.c',
    'vetting.c',
)
