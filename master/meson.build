master_sources = []
master_libraries = [engine, proto]
subdir('cluster')
subdir('saved')
subdir('scheduler')
subdir('drafters')
subdir('hub')
subdir('terminal')
subdir('server')
subdir('server/models')
subdir('commands')
master = declare_dependency(
    link_with: static_library('master', master_sources, dependencies: master_libraries),
    dependencies: master_libraries,
)
shoal = executable('shoal', 'main.c', dependencies: master, install: true)
