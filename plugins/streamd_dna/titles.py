"""Codes names that describe a sequence in words, through the text codec's quick model."""

import functools
from typing import Any

from streamd.sdk import DamagedError, pack_varint, unpack_varint
from streamd_dna.kernels import Reads
from streamd_text.coders import TextDecoder, TextEncoder
from streamd_text.options import TextOptions

_UNUSED_BY_QUICK: dict[str, Any] = dict.fromkeys(
    ("contexts", "guesses", "mixers", "sure_bits", "taps", "every", "replay", "rate"), 0
)


class TitleModel:
    """Takes the place of the model of names, in one direction."""

    def __init__(self, table_bits: int) -> None:
        self._options = TextOptions(  # no header holds these, so they cannot come from a preset
            model="quick",
            table_bits=table_bits,
            units=0,
            weights="",
            encoding="",
            **_UNUSED_BY_QUICK,
        )

    @functools.cached_property
    def _encoder(self) -> TextEncoder:
        return TextEncoder(self._options)

    @functools.cached_property
    def _decoder(self) -> TextDecoder:
        return TextDecoder(self._options)

    def encode(self, reads: Reads) -> bytes:
        lines = reads.titles()
        return pack_varint(len(lines)) + (self._encoder.encode(lines).payload if lines else b"")

    def decode(self, reads: Reads, payload: memoryview, size: int) -> None:
        length, start = unpack_varint(payload)
        if length > size + 1:
            raise DamagedError("a dna payload has longer titles than its chunk")
        reads.set_titles(self._decoder.decode(bytes(payload[start:]), length) if length else b"")
