python.extension_module(
  '_dispatch',
  'dispatch.c',
  dependencies: numpy,
  install: true,
  subdir: 'shapegrad/core',
)

python.extension_module('_spelling', 'spelling.c', install: true, subdir: 'shapegrad/core')
