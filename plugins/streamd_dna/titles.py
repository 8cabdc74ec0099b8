"""Codes names that describe a sequence in words, through a quick model of text."""

from streamd.sdk import ByteDecoder, ByteEncoder, DamagedError, pack_varint, unpack_varint
from streamd_dna.kernels import Reads, TextModel


class TitleModel:
    """Takes the place of the model of names, in one direction."""

    def __init__(self, table_bits: int) -> None:
        self._model = TextModel(table_bits)

    def encode(self, reads: Reads) -> bytes:
        lines = reads.titles()
        return pack_varint(len(lines)) + (ByteEncoder(self._model).encode(lines).payload if lines else b"")

    def decode(self, reads: Reads, payload: memoryview, size: int) -> None:
        length, start = unpack_varint(payload)
        if length > size + 1:
            raise DamagedError("a dna payload has longer titles than its chunk")
        reads.set_titles(ByteDecoder(self._model).decode(bytes(payload[start:]), length) if length else b"")
