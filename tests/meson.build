subdir('kernels')
subdir('gpu')
if programs
    subdir('e2e')
    subdir('unit')
endif
