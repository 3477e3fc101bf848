kernel_sources += files(
  'chain.c',
  'copy.c',
  'dots.c',
  'dtypes.c',
  'gemm.c',
  'matmul.c',
  'operations.c',
  'pack.c',
  'reduce.c',
  'streams.c',
  'swapped.c',
  'table.c',
  'tile.c',
)
float32_sources += files('indexed.c', 'integer_dots.c', 'integers.c', 'narrow_matmul.c')
