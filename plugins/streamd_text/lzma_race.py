"""Races the model against LZMA, which wins on binary tables that are full of repeats, such as 3D meshes.

The payload of a long chunk starts with a byte: 0 before the model's payload, or 1 before a raw LZMA2 stream.
After that stream, both coders start a new model, so that a decoder need not run the one that lost.
"""

import lzma
from collections.abc import Sequence

from streamd.sdk import ByteDecoder, ByteEncoder, Coded, DamagedError, Decoder, Encoder, Lesson, StreamdError
from streamd_text.kernels import Model
from streamd_text.options import TextOptions

_LONG_CHUNK = 32 << 10
_BY_MODEL, _BY_LZMA = b"\0", b"\1"
_PLAIN = {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2 << 20}
_FOR_WORDS = _PLAIN | {"lc": 2, "lp": 2, "nice_len": 273}  # of four bytes; the stream says which it has
_NEAR = 1.05
_RESTS = 3
"""How many chunks LZMA sits out after it has lost by more than `_NEAR`."""


class RacingEncoder(Encoder):
    def __init__(self, options: TextOptions) -> None:
        self._options = options
        self._encoder = ByteEncoder(Model(options))
        self._rests = 0

    def encode(self, chunk: bytes) -> Coded:
        modelled = self._encoder.encode(chunk).payload
        if len(chunk) < _LONG_CHUNK:
            return Coded(modelled)
        if (stream := self._rival(chunk, len(modelled))) is None:
            return Coded(_BY_MODEL + modelled)
        self._encoder = ByteEncoder(Model(self._options))
        return Coded(_BY_LZMA + stream)

    def _rival(self, chunk: bytes, to_beat: int) -> bytes | None:
        if self._rests or to_beat > len(chunk):  # the latter is noise
            self._rests = max(self._rests - 1, 0)
            return None
        plain = lzma.compress(chunk, lzma.FORMAT_RAW, filters=[_PLAIN])
        if len(plain) > _NEAR * to_beat:
            self._rests = _RESTS
            return None
        stream = min(plain, lzma.compress(chunk, lzma.FORMAT_RAW, filters=[_FOR_WORDS]), key=len)
        return stream if len(stream) < to_beat else None

    def learn(self, lessons: Sequence[Lesson]) -> None:
        """Another version of the library may make other streams, so the lessons say who won."""
        for chunk, payload in lessons:
            winner = payload[: len(chunk) >= _LONG_CHUNK]
            if winner == _BY_LZMA:
                _unpacked(payload[1:], len(chunk))  # a decoder must be able to follow
                self._encoder = ByteEncoder(Model(self._options))
            elif _BY_MODEL * (len(chunk) >= _LONG_CHUNK) + self._encoder.encode(chunk).payload != payload:
                raise StreamdError("the model does not fit this codec and its options; train it again")


class RacingDecoder(Decoder):
    def __init__(self, options: TextOptions) -> None:
        self._options = options
        self._decoder = ByteDecoder(Model(options))

    def decode(self, payload: bytes, size: int) -> bytes:
        if size < _LONG_CHUNK:
            return self._decoder.decode(payload, size)
        if payload[:1] == _BY_MODEL:
            return self._decoder.decode(payload[1:], size)
        if payload[:1] != _BY_LZMA:
            raise DamagedError("a text payload is of an unknown kind")
        self._decoder = ByteDecoder(Model(self._options))
        return _unpacked(payload[1:], size)


def _unpacked(stream: bytes, size: int) -> bytes:
    unpacker = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[_PLAIN])
    try:
        chunk = unpacker.decompress(stream, size + 1)
    except lzma.LZMAError as error:
        raise DamagedError(f"a text payload is damaged: {error}") from error
    if len(chunk) != size or not unpacker.eof:
        raise DamagedError("a text payload does not have the size of its chunk")
    return chunk
