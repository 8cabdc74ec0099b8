from pathlib import Path

from cffi import FFI
from setuptools import setup

from streamd.sdk import C_FLAGS, get_include

ffi = FFI()
ffi.cdef(Path("api.h").read_text())
ffi.set_source(
    "_order1",
    '#include "api.h"',
    sources=["kernels.c"],
    include_dirs=[".", get_include()],
    libraries=["m"],
    extra_compile_args=list(C_FLAGS),
)
setup(
    name="streamd-order1",
    version="1.0",
    py_modules=["streamd_order1"],
    ext_modules=[ffi.distutils_extension()],
    entry_points={"streamd": ["order1 = streamd_order1"]},
)
