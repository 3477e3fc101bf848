kernel_sources += files('distances.c', 'fourier.c', 'scan.c', 'table.c')
float32_sources += files('draws.c', 'likelihood.c', 'ranks.c')
