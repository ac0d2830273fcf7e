core_sources += files(
    'cuda.c',
)
core_libraries += cc.find_library('dl', required: false)
