python.extension_module(
  '_dispatch',
  'dispatch.c',
  dependencies: numpy,
  install: true,
  subdir: 'shapegrad/core',
)
