master_sources += files('lookup.c', 'second_model.c')
