kernel_sources += files('distances.c', 'scan.c', 'table.c')
float32_sources += files('draws.c', 'ranks.c')
