"""The dna codec, for FASTQ."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from streamd.sdk import Codec, Decoder, Encoder, Level, hookimpl
from streamd_dna import kernels, payloads
from streamd_dna.options import PRESETS, DnaOptions, memory_needed
from streamd_dna.stages import DnaDecoder, DnaEncoder

# A title, then a line of nucleotides or an empty read. The title need not be the first line.
_RECORD_START = re.compile(
    rb"^(?:\xef\xbb\xbf)?@.*\n(?:[ACGTUNRYKMSWBDHV.-]{8,}|(?:[A-Z.*-]*\r?\n){1,4}\+)",
    re.MULTILINE | re.IGNORECASE,
)
_PREAMBLE_SIZE = 1024
_TAIL_SIZE = 4096


class Dna(Codec[DnaOptions]):
    name = "dna"
    version = 1
    summary = "FASTQ reads: overlaps, context models and neural networks"
    threads = 4

    def preset(self, level: Level) -> DnaOptions:
        return PRESETS[level]

    def encoder(self, options: DnaOptions) -> Encoder:
        return DnaEncoder(options)

    def decoder(self, options: DnaOptions) -> Decoder:
        return DnaDecoder(options)

    def memory(self, options: DnaOptions, size: int) -> int:
        return memory_needed(options, size)

    def suitability(self, head: bytes) -> float:
        found = _RECORD_START.search(head)
        if found is not None and found.start() <= _PREAMBLE_SIZE:
            return 1
        # Only a title has arrived, or it is a very long one.
        return 0.5 if head.startswith(b"@") and b"\n" not in head[:-1] else 0

    def record_ends(self, data: bytes) -> Sequence[int]:
        return kernels.record_ends(data)

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        # The parser finds its way from any line, so the tail is enough once it holds a whole record.
        limit, reach = min(limit, len(data)), _TAIL_SIZE
        while True:
            start = data.rfind(b"\n", 0, max(limit - reach, 0)) + 1
            with memoryview(data) as view:
                ends = kernels.record_ends(view[start:limit])
            if ends or not start:
                return start + ends[-1] if ends else 0
            reach = 4 * (limit - start)

    def costs(self, payload: bytes) -> dict[str, int]:
        return payloads.costs(payload)


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Dna())
