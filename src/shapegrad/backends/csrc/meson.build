compiler = meson.get_compiler('c')

# Results must not depend on where the compiler chooses to fuse a multiply with an add.
common_arguments = ['-D_GNU_SOURCE', '-ffp-contract=off', '-fno-math-errno']
sanitized = get_option('b_sanitize') != 'none'
if sanitized
  common_arguments += '-DSG_SANITIZED'
endif
shared = {
  'include_directories': include_directories('include'),
  'dependencies': [compiler.find_library('m', required: false), dependency('threads')],
  'subdir': 'shapegrad/backends/native',
  'install': true,
}

python.extension_module(
  '_runtime',
  files(
    'runtime/allocator.c',
    'runtime/arena.c',
    'runtime/build.c',
    'runtime/check.c',
    'runtime/module.c',
    'runtime/pool.c',
    'runtime/run.c',
    'runtime/signature.c',
  ),
  c_args: common_arguments + ['-isystem', numpy_include],
  kwargs: shared,
)

# Each family adds to the sources that are compiled in both precisions, and to those that only float32 has.
kernel_sources = files('library.c')
float32_sources = []
subdir('basic')
subdir('linalg')
subdir('optim')
subdir('sequence')
subdir('statistics')
subdir('vision')

instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  instruction_sets += {
    'avx2': ['-DSG_AVX2', avx2],
    'avx512': ['-DSG_AVX512', avx2, '-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl'],
  }
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets += {'neon': ['-DSG_NEON']}
else
  error('shapegrad runs on x86-64 and 64-bit Arm, not on ' + host_machine.cpu_family())
endif

# The kernels are vectorised by hand, and -O3 only makes them larger and slower to build.
foreach name, arguments : instruction_sets
  foreach precision : ['float32', 'float64']
    module = '_kernels_@0@_@1@'.format(name, precision)
    python.extension_module(
      module,
      kernel_sources + (precision == 'float32' ? float32_sources : []),
      c_args: [
        common_arguments,
        arguments,
        precision == 'float64' ? ['-DSG_DOUBLE'] : [],
        '-DSG_MODULE_NAME="@0@"'.format(module),
        '-DSG_MODULE_INIT=PyInit_' + module,
      ],
      override_options: sanitized ? [] : ['optimization=2'],
      kwargs: shared,
    )
  endforeach
endforeach
