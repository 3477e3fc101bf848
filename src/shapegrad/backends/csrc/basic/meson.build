kernel_sources += files(
  'chain.c',
  'copy.c',
  'depths.c',
  'dot_rows.c',
  'dots.c',
  'dtypes.c',
  'gemm.c',
  'matmul.c',
  'operations.c',
  'pack.c',
  'reduce.c',
  'scatter_rows.c',
  'streams.c',
  'swapped.c',
  'table.c',
  'tile.c',
)
float32_sources += files('indexed.c', 'integer_dots.c', 'integers.c', 'links.c', 'narrow_matmul.c')
