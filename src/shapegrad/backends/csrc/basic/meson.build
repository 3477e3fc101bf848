kernel_sources += files(
  'chain.c',
  'copy.c',
  'dots.c',
  'dtypes.c',
  'gemm.c',
  'matmul.c',
  'operations.c',
  'pack.c',
  'table.c',
  'tile.c',
)
