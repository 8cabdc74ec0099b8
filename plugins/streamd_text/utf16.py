"""UTF-16 is coded as UTF-8, which the contexts and the starting weights are made for.

A chunk is padded with zeros to whole code units, and a lone surrogate takes three bytes like a letter, so any
bytes come back. A payload is a varint and then that of the UTF-8. The varint is twice the size of the UTF-8,
plus 1 if the chunk starts within a unit. It is 0 if the chunk is coded as the bytes that it is.
"""

from streamd.sdk import (
    ByteDecoder,
    ByteEncoder,
    Coded,
    DamagedError,
    Decoder,
    Encoder,
    is_noise,
    pack_varint,
    unpack_varint,
)
from streamd_text.kernels import Model
from streamd_text.options import TextOptions


def _recoded(text: bytes, source: str, target: str) -> bytes:
    return text.decode(source, "surrogatepass").encode(target, "surrogatepass")


class Utf16Encoder(Encoder):
    def __init__(self, options: TextOptions) -> None:
        self._encoder, self._encoding = ByteEncoder(Model(options)), options.encoding
        self._is_within_unit = 0

    def begin(self, offset: int, head_offset: int) -> None:
        self._is_within_unit = (offset - head_offset) % 2

    def encode(self, chunk: bytes) -> Coded:
        lead = self._is_within_unit
        self._is_within_unit = (lead + len(chunk)) % 2
        if b"\0" not in chunk or is_noise(chunk):  # UTF-16 has a zero in every space and line end
            return Coded(pack_varint(0) + self._encoder.encode(chunk).payload)
        text = _recoded(bytes(lead) + chunk + bytes(self._is_within_unit), self._encoding, "utf-8")
        return Coded(pack_varint(2 * len(text) + lead) + self._encoder.encode(text).payload)


class Utf16Decoder(Decoder):
    def __init__(self, options: TextOptions) -> None:
        self._decoder, self._encoding = ByteDecoder(Model(options)), options.encoding

    def decode(self, payload: bytes, size: int) -> bytes:
        field, start = unpack_varint(payload)
        length, lead = divmod(field, 2)
        if length > 3 * (size // 2 + 1):
            raise DamagedError("a text payload holds more letters than its chunk")
        if not field:
            return self._decoder.decode(payload[start:], size)
        try:
            units = _recoded(self._decoder.decode(payload[start:], length), "utf-8", self._encoding)
        except UnicodeDecodeError as error:
            raise DamagedError(f"a text payload is damaged: {error}") from error
        if len(units) != lead + size + (lead + size) % 2:
            raise DamagedError("a text payload does not have the size of its chunk")
        return units[lead : lead + size]
