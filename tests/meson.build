if programs
    subdir('unit')
endif
