project('streamd', 'c', meson_version: '>=1.3')

py = import('python').find_installation(pure: false)

foreach package : ['streamd', 'plugins/streamd_dna', 'plugins/streamd_zstd']
  install_subdir(package, install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
endforeach
