subdir('kernels')
subdir('gpu')
if programs
    subdir('e2e')
    subdir('fuzz')
    subdir('unit')
endif
