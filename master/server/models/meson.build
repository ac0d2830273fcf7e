master_sources += files('catalogue.c', 'residency.c', 'summary.c')
