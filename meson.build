project(
  'streamd',
  'c',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'optimization=3', 'warning_level=2'],
)

py = import('python').find_installation(pure: false)

foreach package : ['streamd', 'plugins/streamd_dna', 'plugins/streamd_zstd']
  install_subdir(package, install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
endforeach

subdir('csrc')
