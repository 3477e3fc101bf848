project(
  'shapegrad',
  'c',
  meson_version: '>=1.1',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

python = import('python').find_installation(pure: false)

numpy_include = run_command(python, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
numpy = declare_dependency(compile_args: ['-isystem', numpy_include])

subdir('src/shapegrad/backends/csrc')
subdir('src/shapegrad/core/csrc')
subdir('src/shapegrad/graph/csrc')

install_subdir(
  'src/shapegrad',
  install_dir: python.get_install_dir(),
  exclude_directories: ['backends/csrc', 'core/csrc', 'graph/csrc'],
  install_tag: 'python-runtime',
)
