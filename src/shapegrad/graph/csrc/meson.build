python.extension_module('_frames', 'frames.c', install: true, subdir: 'shapegrad/graph/python')
python.extension_module('_reads', 'reads.c', dependencies: numpy, install: true, subdir: 'shapegrad/graph/python')
