"""Members of gzip files, with every field of RFC 1952."""

import struct
import zlib

FIELDS = {4: b"\x08\0AB\4\0wx\0z", 8: b"name.txt\0", 16: b"a comment\0"}


def member(text, flags=0):
    header = bytes([31, 139, 8, flags, 0, 0, 0, 0, 0, 3])
    header += b"".join(field for flag, field in FIELDS.items() if flags & flag)
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF) if flags & 2 else b""
    return header + zlib.compress(text, wbits=-15) + struct.pack("<II", zlib.crc32(text), len(text))
