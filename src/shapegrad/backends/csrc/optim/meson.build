kernel_sources += files('clipping.c', 'table.c', 'updates.c')
