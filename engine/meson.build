# The core runs graphs and needs no library. The rest of the engine turns text and files into them.
core_sources = []
core_libraries = [kernels, threads]
subdir('base')
subdir('gguf')
subdir('graph')
subdir('model')
subdir('arch')
subdir('exec')
core = declare_dependency(
    link_with: static_library('core', core_sources, dependencies: core_libraries),
    dependencies: core_libraries,
)

if programs
    jansson = dependency('jansson')
    engine_sources = []
    engine_libraries = [core, jansson]
    subdir('text')
    subdir('grammar')
    subdir('sampling')
    subdir('convert')
    subdir('quantise')
    engine = declare_dependency(
        link_with: static_library('engine', engine_sources, dependencies: engine_libraries),
        dependencies: engine_libraries,
    )
endif
