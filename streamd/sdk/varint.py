"""Unsigned LEB128 numbers."""

from streamd.sdk.errors import DamagedError

_MAX_BYTES = 9


def pack_varint(number: int) -> bytes:
    packed = bytearray()
    while number > 0x7F:
        packed.append(number & 0x7F | 0x80)
        number >>= 7
    packed.append(number)
    return bytes(packed)


def unpack_varint(data: bytes | bytearray | memoryview, at: int = 0) -> tuple[int, int]:
    """Return the number that starts at `at`, and where it ends."""
    number = 0
    for count, byte in enumerate(data[at : at + _MAX_BYTES]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DamagedError("a length field is damaged")
