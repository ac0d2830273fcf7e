master_sources += files('lookup.c', 'nextn_head.c', 'second_model.c')
