master_sources += files('summary.c')
