kernel_sources += files('copy.c', 'gemm.c', 'pack.c', 'table.c')
