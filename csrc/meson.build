# These come after the user's CFLAGS: the output must have the same bits whatever those say.
exact_flags = ['-fno-fast-math', '-ffp-contract=off', '-fno-strict-aliasing', '-fwrapv']

# The same paths as in common/dispatch.h.
cpu_paths = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mbmi', '-mbmi2', '-mpopcnt']
  cpu_paths += {'avx2': avx2, 'avx512': avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']}
endif

libm = meson.get_compiler('c').find_library('m', required: false)

# A codec's folder has api.h, which cffi reads, binding.h, dispatch.c, and kernels.c, which is built once a path.
foreach codec, package : native_packages
  paths = []
  foreach path, flags : cpu_paths
    paths += static_library(
      codec + '_' + path,
      codec / 'kernels.c',
      c_args: exact_flags + flags + ['-DCPU_PATH=' + path],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach

  binding = custom_target(
    input: [codec / 'api.h', codec / 'binding.h'],
    output: f'_@codec@.c',
    command: [py, '-m', 'cffi.gen_src', 'read-sources', f'@package@._@codec@', '@INPUT@', '@OUTPUT@'],
  )

  py.extension_module(
    '_' + codec,
    [binding, codec / 'dispatch.c'],
    link_with: paths,
    dependencies: libm,
    limited_api: get_option('abi3') ? '3.11' : '',
    install: true,
    subdir: package.replace('.', '/'),
  )
endforeach
