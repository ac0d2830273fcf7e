subdir('kernels')
if programs
    subdir('e2e')
    subdir('unit')
endif
