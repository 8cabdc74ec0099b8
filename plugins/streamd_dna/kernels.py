"""The C kernels, as Python objects. Every call releases the GIL."""

import enum
import functools
import os
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from streamd.sdk import DamagedError, StreamdError
from streamd_dna._dna import ffi, lib
from streamd_dna.options import DnaOptions, c_fields

_DAMAGED, _NO_MEMORY = 1, 2

_FLAWS = {
    lib.FLAW_NO_TITLE: "it does not start with @",
    lib.FLAW_CUT_SHORT: "it is cut short",
    lib.FLAW_NO_PLUS: "it has no + line",
    lib.FLAW_BAD_BASE: "its sequence has a space or a control character",
    lib.FLAW_BAD_SCORE: "its qualities have a character outside ! to ~",
    lib.FLAW_SCORE_COUNT: "it has more or fewer qualities than bases",
    lib.FLAW_OTHER_TITLE: "its + line differs from its title",
}


class Stream(enum.IntEnum):
    LAYOUT = lib.STREAM_LAYOUT
    NAMES = lib.STREAM_NAMES
    BASES = lib.STREAM_BASES
    OVERLAPS = lib.STREAM_OVERLAPS
    QUALITIES = lib.STREAM_QUALITIES


@functools.cache
def _kernels() -> Any:
    path = os.environ.get("STREAMD_CPU", "")
    table = lib.dna_kernels(os.fsencode(path))
    if table == ffi.NULL:
        raise StreamdError(
            f"STREAMD_CPU={path} is not one of baseline, avx2 and avx512 that this CPU can run"
        )
    return table


def _check(status: int) -> None:
    if status == _DAMAGED:
        raise DamagedError("a dna payload is damaged")
    if status == _NO_MEMORY:
        raise MemoryError


def _create(kind: str, constructor: Callable[..., int], *args: object) -> Any:
    made = ffi.new(f"{kind} **")
    status = constructor(made, *args)
    handle = ffi.gc(made[0], _kernels().release) if made[0] else None
    _check(status)
    return handle


def _span(data: bytes | memoryview) -> tuple[Any, int]:
    return ffi.from_buffer("uint8_t[]", data), len(data)


def _copy(span: Any) -> bytes:
    return bytes(ffi.buffer(span.data, span.size))


def record_ends(text: bytes | memoryview) -> Sequence[int]:
    reads, ends = Reads(), ffi.new("Span *")
    _check(_kernels().record_ends(reads.handle, _span(text), ends))
    return array("I", _copy(ends))


class Reads:
    """One chunk, taken apart."""

    def __init__(self, fasta: bool = False) -> None:
        self.handle = _create("Reads", _kernels().new_reads, fasta)
        self._text = b""

    def parse(self, text: bytes) -> tuple[bytes, tuple[int, str] | None]:
        """Return what no stream codes, and the offset and fault of the first malformed record."""
        self._text = text  # the names stay there
        escaped, flaw = ffi.new("Span *"), ffi.new("Flaw *")
        _check(_kernels().parse(self.handle, _span(text), escaped, flaw))
        return _copy(escaped), (flaw.offset, _FLAWS[flaw.kind]) if flaw.kind else None

    def assemble(self, escaped: bytes) -> bytes:
        text = ffi.new("Span *")
        _check(_kernels().assemble(self.handle, _span(escaped), text))
        return _copy(text)


class Model:
    """Codes one stream of each chunk in a segment."""

    def __init__(self, stream: Stream, options: DnaOptions) -> None:
        self._handle = _create(
            "Model", _kernels().new_model, stream, ffi.new("DnaOptions *", c_fields(options))
        )

    def encode(self, reads: Reads) -> bytes:
        payload = ffi.new("Span *")
        _check(_kernels().encode(self._handle, reads.handle, payload))
        return _copy(payload)

    def decode(self, reads: Reads, payload: memoryview, size: int) -> None:
        _check(_kernels().decode(self._handle, reads.handle, _span(payload), size))

    def chances(self, codes: bytes) -> bytearray:
        """Learn bases in order, and return the chance that each was given, as floats."""
        reads, chances = Reads(fasta=True), bytearray(len(codes) * ffi.sizeof("float"))
        _check(
            _kernels().profile(self._handle, reads.handle, _span(codes), ffi.from_buffer("float[]", chances))
        )
        return chances

    def copy_qualities_to(self, others: Sequence["Model"]) -> None:
        for other in others:
            _kernels().copy_qualities(other._handle, self._handle)
