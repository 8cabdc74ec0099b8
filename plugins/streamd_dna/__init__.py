"""The dna codec, for FASTQ, FASTA and BAM."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from streamd.sdk import Codec, Decoder, Encoder, Level, hookimpl
from streamd_dna import kernels, loose_lines, memory, payloads, quality_bins, sniffing
from streamd_dna.options import LONGEST_RECORD, DnaOptions
from streamd_dna.presets import PRESETS, choices, preset_for
from streamd_dna.reference import Reference, load_reference
from streamd_dna.stages import DnaDecoder, DnaEncoder

_TAIL_SIZE = 4096


class Dna(Codec[DnaOptions]):
    name = "dna"
    version = 1
    summary = "FASTQ, FASTA and BAM: overlaps, context models and neural networks"
    threads = 4
    speeds: ClassVar = {"fast": 300, "default": 30, "max": 10}
    takes_reference = True
    prunable = ("base_units", "orders", "frames", "experts", "quality_units", "quality_depth", "contexts")

    def __init__(self, reference: Reference | None = None) -> None:
        self._reference = reference

    def with_reference(self, path: Path) -> tuple["Dna", bytes]:
        reference = load_reference(path)
        return type(self)(reference), reference.digest

    def preset(self, level: Level) -> DnaOptions:
        return PRESETS["fastq"][level]

    def preset_for(self, level: Level, head: bytes) -> DnaOptions:
        return preset_for(level, head)

    def fitted(self, options: DnaOptions, head: bytes) -> DnaOptions:
        if options.quality_bins:
            quality_bins.check(options, head)
        return options

    def refitted(self, options: DnaOptions, trained: DnaOptions, head: bytes) -> DnaOptions:
        return self.fitted(options, head)

    def loss(self, options: DnaOptions) -> str | None:
        return quality_bins.loss(options.quality_bins) if options.quality_bins else None

    def tunable(self, options: DnaOptions) -> Mapping[str, Sequence[object]]:
        return choices(options.content)

    def encoder(self, options: DnaOptions) -> Encoder:
        return DnaEncoder(options, self._reference)

    def decoder(self, options: DnaOptions) -> Decoder:
        return DnaDecoder(options, self._reference)

    def memory(self, options: DnaOptions, size: int) -> int:
        return memory.held(options, size, self._reference.bases if self._reference else 0)

    def working_memory(self, options: DnaOptions) -> int:
        return memory.while_coding(options)

    def suitability(self, head: bytes) -> float:
        if sniffing.content_of(head):
            return 1
        return 0.5 if sniffing.may_become_fastq(head) else 0

    def record_ends(self, data: bytes) -> Sequence[int]:
        if ends := sniffing.bam_ends(data, len(data)):
            return ends if ends[0] else ()
        if sniffing.may_hold_fastq(data, len(data)):
            return _fastq_ends(data)
        if data.startswith(b">"):
            return [match.start() + 1 for match in re.finditer(b"[\r\n]>", data)]
        return super().record_ends(data)

    def can_interleave(self, data: bytes) -> bool:
        if not sniffing.may_hold_fastq(data, len(data)):
            return data.startswith(b">")
        _, flaw = kernels.Reads().parse(loose_lines.trim(data).text if loose_lines.are_in(data) else data)
        return flaw is None

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        limit = min(limit, len(data))
        if ends := sniffing.bam_ends(data, limit):
            return ends[-1] or limit * (limit >= LONGEST_RECORD)
        line_end = _line_start(data, limit)
        end = _last_fastq_end(data, limit) if line_end and sniffing.may_hold_fastq(data, limit) else line_end
        return end if end or limit < LONGEST_RECORD else line_end or limit

    def costs(self, payload: bytes) -> dict[str, int]:
        return payloads.costs(payload)


def _line_start(data: bytes | bytearray, limit: int) -> int:
    """The last one up to `limit`. A CR counts where there is no line feed, unless one may yet follow it."""
    return data.rfind(b"\n", 0, limit) + 1 or data.rfind(b"\r", 0, max(limit - 1, 0)) + 1


def _fastq_ends(text: bytes) -> Sequence[int]:
    if not loose_lines.are_in(text):
        return kernels.record_ends(text)
    trimmed = loose_lines.trim(text)
    return trimmed.original_offsets(kernels.record_ends(trimmed.text))


def _last_fastq_end(data: bytes | bytearray, limit: int) -> int:
    # The parser finds its way from any line, so the tail is enough once it holds a whole record.
    reach = _TAIL_SIZE
    while True:
        start = _line_start(data, max(limit - reach, 0))
        with memoryview(data) as view:
            ends = kernels.record_ends(view[start:limit]) or _fastq_ends(bytes(view[start:limit]))
        if ends or not start:
            return start + ends[-1] if ends else 0
        reach = 4 * (limit - start)


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Dna())


@hookimpl
def register_commands(register: Callable[[str, str], None]) -> None:
    register("profile", "streamd_dna.profile_command:profile")
