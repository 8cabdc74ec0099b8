project(
  'streamd',
  'c',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'optimization=3', 'warning_level=2'],
)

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
