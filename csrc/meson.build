# These come after the user's CFLAGS: the output must have the same bits whatever those say.
exact_flags = ['-fno-fast-math', '-ffp-contract=off', '-fno-strict-aliasing', '-fwrapv']

# The same paths as in common/dispatch.h.
cpu_paths = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mbmi', '-mbmi2', '-mpopcnt']
  cpu_paths += {'avx2': avx2, 'avx512': avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']}
endif

dna_paths = []
foreach path, flags : cpu_paths
  dna_paths += static_library(
    'dna_' + path,
    'dna/kernels.c',
    c_args: exact_flags + flags + ['-DCPU_PATH=' + path],
    gnu_symbol_visibility: 'hidden',
  )
endforeach

dna_binding = custom_target(
  input: ['dna/api.h', 'dna/binding.h'],
  output: '_dna.c',
  command: [py, '-m', 'cffi.gen_src', 'read-sources', 'streamd_dna._dna', '@INPUT@', '@OUTPUT@'],
)

py.extension_module(
  '_dna',
  [dna_binding, 'dna/dispatch.c'],
  link_with: dna_paths,
  dependencies: meson.get_compiler('c').find_library('m', required: false),
  install: true,
  subdir: 'streamd_dna',
)
