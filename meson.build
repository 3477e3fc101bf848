project(
  'shapegrad',
  'c',
  meson_version: '>=1.1',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

python = import('python').find_installation(pure: false)

subdir('src/shapegrad/backends/csrc')

install_subdir(
  'src/shapegrad',
  install_dir: python.get_install_dir(),
  exclude_directories: ['backends/csrc'],
  install_tag: 'python-runtime',
)
