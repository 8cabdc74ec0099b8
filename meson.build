project(
  'streamd',
  'c',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'optimization=3', 'warning_level=2'],
)

converts_vectors = '''
typedef int Ints __attribute__((vector_size(16)));
Ints converted(Ints x) { return __builtin_convertvector(x, Ints); }
'''
if not meson.get_compiler('c').compiles(converts_vectors, name: 'vector conversions')
  error('streamd needs gcc 9 or later, or clang. Name one in CC, or install a wheel: see docs/install.md')
endif

py = import('python').find_installation(pure: false)

# Each folder of csrc that has kernels, and the package that its module goes into.
native_packages = {'sdk': 'streamd.sdk', 'deflate': 'streamd.gzip'}
foreach codec : ['dna', 'sensor', 'text']
  native_packages += {codec: 'streamd_' + codec}
endforeach

install_subdir('streamd', install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
foreach codec : ['dna', 'sensor', 'text', 'zstd']
  install_subdir('plugins/streamd_' + codec, install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
endforeach
install_subdir('csrc/common', install_dir: py.get_install_dir() / 'streamd/sdk/include')

subdir('csrc')
