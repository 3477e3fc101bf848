kernel_sources += files('cholesky.c', 'lu.c', 'table.c', 'triangular.c')
