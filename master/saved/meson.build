master_sources += files(
    'names.c',
    'record.c',
    'record_file.c',
    'slot_file.c',
    'store.c',
)
master_libraries += dependency('libxxhash', version: '>= 0.8')
