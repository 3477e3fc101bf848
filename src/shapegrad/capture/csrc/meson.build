python.extension_module(
  '_loops',
  'loops.c',
  dependencies: numpy,
  install: true,
  subdir: 'shapegrad/capture',
)
