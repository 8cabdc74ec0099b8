"""Finds how a .gz file was made, and makes the same file again from its content."""

import contextlib
import functools
import hashlib
import os
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from isal import igzip_lib, isal_zlib

from streamd.archive.marks import MAX_DEFLATED_BLOCK, Deflation, GzipRun
from streamd.gzip import deflaters
from streamd.gzip.members import (
    BGZF_HEADER_SIZE,
    MAX_BGZF_CONTENT,
    MAX_HEADER_SIZE,
    bgzf_block_size,
    header_size,
    kind_of,
)
from streamd.sdk import DamagedError, StreamdError, Tasks

NOT_REPRODUCIBLE = "no known deflater reproduces it byte for byte"
NOT_PORTABLE = "the deflater that reproduces it may give other bytes on another machine"
NEW_BLOCKS = "its records will come back in other blocks, so its checksum and its index will not hold"
STALE_INDEX = "the BAM file has other blocks than the original, so index it again"
NO_RECIPE = "the output has the original's content, but is packed differently, so its checksum differs"

ReadAt = Callable[[int, int], bytes]
"""Takes a size and an offset."""

_READ_SIZE = 64 << 10
_PIECE_SIZE = 128 << 10
_TRAILER_SIZE = 8
_FLUSHED_END = bytes.fromhex("0000ffff0300")
_SAMPLE_SIZE = 512 << 10
_SAMPLE_PROOF = 32
# Deflaters change most in how they treat tiny members, and those can be kept as they are.
_MAX_VERBATIM_MEMBER = 4 << 10
_MAX_VERBATIM = 64 << 10
# `samtools reheader` leaves a few BGZF blocks of another deflater. They are kept too, within limits.
_MAX_FOREIGN, _FOREIGN_SHARE = 256 << 10, 1 / 16
_LEAST_VERBATIM = 256  # each has had every deflater tried on it
# A recipe is one mark, and those have a limit.
_MAX_RECIPE_SIZE = 48 << 20
_RUN_COST = 100
_FIRST_CREDIT = 256 << 10
_MOST_AT_ONCE = 64  # members that are deflated side by side


def is_portable(runs: list[GzipRun]) -> bool:
    """Whether a recipe gives the same bytes on every supported machine and in later releases."""
    return all(deflaters.is_portable(run.deflation) for run in runs if run.deflation)


class _Member:
    """Packs the `size` bytes of one member."""

    def __init__(self, run: GzipRun, size: int) -> None:
        self.left = self._size = size
        self._deflater = run.deflation and deflaters.deflater_for(run.deflation)
        self._block_size = (run.deflation and run.deflation.block) or MAX_DEFLATED_BLOCK
        self._content = bytearray()
        self._packed = bytearray(run.header)
        self._states_size = run.deflation is not None and _is_bgzf(run.header) and size <= MAX_BGZF_CONTENT
        self._crc = 0

    def pack(self, data: bytes) -> bytes:
        self.left -= len(data)
        self._crc = isal_zlib.crc32(data, self._crc)
        self._content += data
        while self._deflater and len(self._content) > self._block_size:
            self._packed += self._deflater.deflate(bytes(self._content[: self._block_size]), last=False)
            del self._content[: self._block_size]
        if self._deflater and not self.left:
            self._packed += self._deflater.deflate(bytes(self._content), last=True)
            self._packed += struct.pack("<II", self._crc, self._size & 0xFFFFFFFF)
            if self._states_size:
                struct.pack_into("<H", self._packed, BGZF_HEADER_SIZE - 2, len(self._packed) - 1 & 0xFFFF)
        if self.left and self._states_size:
            return b""
        packed, self._packed = self._packed, bytearray()
        return bytes(packed)


def _is_bgzf(header: bytes) -> bool:
    return len(header) == BGZF_HEADER_SIZE and kind_of(header) == "bgzf"


def _credit(run: GzipRun, size: int) -> int:
    """Members must earn their headers and their deflaters by content, or a short recipe could take days."""
    return 16 * size - len(run.header) - 64


class Reproducer:
    """Writes content to `sink` by a recipe. That gives valid gzip even where a deflater has changed."""

    def __init__(self, sink: Callable[[bytes], object], runs: list[GzipRun], threads: int = 1) -> None:
        self._sink = sink
        self._threads = threads
        self._used: set[Deflation] = set()
        self._sha256 = hashlib.sha256()
        self._credit = _FIRST_CREDIT
        self._waiting: deque[Iterator[tuple[GzipRun, int]]] = deque()
        self._member: _Member | None = None
        self.extend(runs)

    def extend(self, runs: list[GzipRun]) -> None:
        """The recipe of a file that came through a pipe is in parts."""
        self._used.update(run.deflation for run in runs if run.deflation)
        self._waiting.append((run, size) for run in runs for size in run.sizes)
        self._member = self._member or self._next_member()

    def _next_member(self) -> _Member | None:
        while self._waiting:
            for run, size in self._waiting[0]:
                self._credit += _credit(run, size)
                if self._credit < 0:
                    raise DamagedError("the recipe of the .gz file has far more members than content")
                return _Member(run, size)
            self._waiting.popleft()
        return None

    def _put(self, packed: Future[bytes]) -> None:
        self._sha256.update(packed.result())
        self._sink(packed.result())

    def write(self, data: bytes) -> None:
        at = 0
        under_way: deque[Future[bytes]] = deque()
        with contextlib.closing(Tasks(self._threads)) as tasks:
            while (member := self._member) and (at < len(data) or not member.left):
                piece = data[at : at + member.left]
                if len(piece) == member.left:
                    self._member = self._next_member()
                under_way.append(tasks.run(member.pack, piece))
                at += len(piece)
                if len(under_way) >= _MOST_AT_ONCE:
                    self._put(under_way.popleft())
            for packed in under_way:
                self._put(packed)
        if at < len(data):
            raise DamagedError("the content is longer than the .gz file that it came from")

    def finish(self, sha256: bytes) -> str | None:
        """Returns why the result is not the file with that hash, if it is not."""
        self.write(b"")
        if self._member is not None:
            raise DamagedError("the content is shorter than the .gz file that it came from")
        if self._sha256.digest() == sha256:
            return None
        used = {(way.version, deflaters.version_here(way)) for way in self._used}
        changes = [
            f"; it was reproduced with {then}, and this machine has {now}"
            for then, now in sorted(used)
            if then != now
        ]
        return "it has only the content of the original .gz, and not its bytes" + "".join(changes)

    def close(self) -> None:
        """Lets go of the deflater's memory."""
        self._member = None


class _MismatchError(Exception):
    pass


class RecipeFinder:
    """Files from one place were made alike, so what worked last is tried first."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._recent: list[Deflation] = []
        self._streak = 0  # of members that were made like the one before
        self._ahead: dict[int, tuple[GzipRun, int]] = {}  # by their starts

    def find(self, descriptor: int) -> list[GzipRun] | None:
        """A recipe that has given every byte of the file, if there is one."""
        read_at, file_size = functools.partial(os.pread, descriptor), os.fstat(descriptor).st_size
        self.begin()
        runs: list[GzipRun] = []
        at = verbatim = cost = 0
        credit = _FIRST_CREDIT
        foreign_room = min(_MAX_FOREIGN, _FOREIGN_SHARE * file_size)
        while at < file_size:
            try:
                run, end = self.next_run(read_at, at)
                verbatim += 0 if run.deflation else max(len(run.header), _LEAST_VERBATIM)
            except DamagedError:
                return None
            except _MismatchError:
                if (block := _verbatim_block(read_at, at)) is None or (
                    foreign_room := foreign_room - len(block.header)
                ) < 0:
                    return None
                run, end = block, at + len(block.header)
            if _add_run(runs, run):
                cost += len(run.header) + _RUN_COST
            credit += _credit(run, run.sizes[0])
            at, cost = end, cost + (3 if run.sizes[0] < 1 << 16 else 9)
            if verbatim > _MAX_VERBATIM or cost > _MAX_RECIPE_SIZE or credit < 0:
                return None
        return runs

    def begin(self) -> None:
        """Before `next_run` is given other bytes."""
        self._ahead.clear()

    def next_run(self, read_at: ReadAt, start: int) -> tuple[GzipRun, int]:
        """How the member at `start` was made, and where it ends."""
        if not self._ahead and self._threads > 1 and self._streak > 1:
            self._look_ahead(read_at, start)
        last = self._recent[:1]
        run, end = self._ahead.pop(start) if start in self._ahead else self._search(read_at, start)
        self._streak = self._streak + 1 if [run.deflation] == last and is_portable([run]) else 0
        return run, end

    def _look_ahead(self, read_at: ReadAt, start: int) -> None:
        """BGZF tells where its next blocks are, so they can be tried side by side. `_search` would agree."""

        def made_like_last(start: int) -> tuple[GzipRun, int] | None:
            with contextlib.suppress(_MismatchError, DamagedError):
                member = _OriginalMember(read_at, start, _header(read_at(BGZF_HEADER_SIZE, start)))
                if member.is_made_by(run := GzipRun(member.header, self._recent[0], [member.size])):
                    return run, member.end
            return None

        with contextlib.closing(Tasks(self._threads)) as tasks:
            tried: dict[int, Future[tuple[GzipRun, int] | None]] = {}
            while len(tried) < min(self._streak, _MOST_AT_ONCE) and _is_bgzf(
                head := read_at(BGZF_HEADER_SIZE, start)
            ):
                tried[start] = tasks.run(made_like_last, start)
                start += bgzf_block_size(head) or 0
            results = [(start, future.result()) for start, future in tried.items()]
        for start, found in results:
            if found is None:
                break
            self._ahead[start] = found

    def _search(self, read_at: ReadAt, start: int) -> tuple[GzipRun, int]:
        self._ahead.clear()
        head = read_at(MAX_HEADER_SIZE, start)
        if padding := len(head) - len(head.lstrip(b"\0")):
            return GzipRun(head[:padding], None, [0]), start + padding
        member = _OriginalMember(read_at, start, _header(head))
        is_tiny = member.end - start <= _MAX_VERBATIM_MEMBER
        for deflation in self._likeliest(member.is_flushed, is_tiny):
            if member.is_made_by(run := GzipRun(member.header, deflation, [member.size])):
                self._recent = list(dict.fromkeys([deflation, *self._recent]))[:4]
                return run, member.end
        if not is_tiny:
            raise _MismatchError
        return GzipRun(head[: member.end - start], None, [member.size]), member.end

    def _likeliest(self, is_flushed: bool, is_tiny: bool) -> Iterator[Deflation]:
        # Many deflaters agree on a tiny member, and one that is not portable would spoil the recipe.
        yield from filter(deflaters.is_portable, self._recent) if is_tiny else self._recent
        yield from deflaters.candidates(is_flushed)


def _add_run(runs: list[GzipRun], run: GzipRun) -> bool:
    """Returns whether it is of another kind than the last."""
    if runs and (runs[-1].header, runs[-1].deflation) == (run.header, run.deflation):
        runs[-1].sizes.extend(run.sizes)
        return False
    runs.append(run)
    return True


class PipeRecipe:
    """Finds the recipe of BGZF that can be read only once, block by block.

    There is no going back to store the file as given, so a block that no portable deflater reproduces
    goes into the recipe as it is.
    """

    def __init__(self, threads: int = 1) -> None:
        self._finder = RecipeFinder(threads)
        self._credit = _FIRST_CREDIT
        self._held = b""  # the start of the next block

    def take(self, data: bytes) -> tuple[bytes, list[GzipRun]]:
        """The blocks that are now whole, and their part of the recipe."""
        data, at, searches = self._held + data, 0, True
        runs: list[GzipRun] = []
        self._finder.begin()
        while (size := _whole_block_size(data[at : at + MAX_BGZF_CONTENT])) is not None:
            run = self._run_for(data, at, at + size, searches)
            # A search in vain takes long, so the next waits for the next call.
            searches &= run.deflation is not None or size <= _MAX_VERBATIM_MEMBER
            self._credit += _credit(run, run.sizes[0])
            if self._credit < 0:
                raise StreamdError("it has far more BGZF blocks than content; give the file's name")
            _add_run(runs, run)
            at += size
        self._held = data[at:]
        return data[:at], runs

    def finish(self) -> None:
        if self._held:
            raise DamagedError("the BGZF data is cut short within a block")

    def _run_for(self, data: bytes, start: int, end: int, searches: bool) -> GzipRun:
        def read_at(size: int, at: int) -> bytes:
            return data[at : at + size]

        with contextlib.suppress(_MismatchError):
            run, run_end = self._finder.next_run(read_at, start) if searches else (None, 0)
            if run and run_end == end and is_portable([run]):
                return run
        if block := _verbatim_block(read_at, start):
            return block
        raise DamagedError("the BGZF data is damaged: a block does not unpack")


def _verbatim_block(read_at: ReadAt, start: int) -> GzipRun | None:
    """None unless a sound BGZF block starts there."""
    head = read_at(MAX_BGZF_CONTENT, start)
    with contextlib.suppress(_MismatchError, DamagedError):
        if (size := bgzf_block_size(head)) and (
            member := _OriginalMember(read_at, start, _header(head))
        ).end == start + size:
            return GzipRun(head[:size], None, [member.size])
    return None


def _whole_block_size(head: bytes) -> int | None:
    if header_size(head) is None:
        return None
    if (size := bgzf_block_size(head)) is None:
        raise DamagedError("the BGZF data is damaged: a block does not state its size")
    return size if size <= len(head) else None


def _header(head: bytes) -> bytes:
    """A BGZF block's size is blanked, so that all of a file's headers are the same."""
    if (size := header_size(head)) is None:
        raise _MismatchError
    header = head[:size]
    return header[:-2] + bytes(2) if _is_bgzf(header) else header


class _OriginalMember:
    def __init__(self, read_at: ReadAt, start: int, header: bytes) -> None:
        self.header = header
        self._read_at = read_at
        self._start = self.end = start
        self.size = sum(map(len, self._content()))
        tail = read_at(len(_FLUSHED_END), self.end - _TRAILER_SIZE - len(_FLUSHED_END))
        self.is_flushed = tail == _FLUSHED_END

    def _content(self) -> Iterator[bytes]:
        inflater, at = igzip_lib.IgzipDecompressor(), self._start + len(self.header)
        while not inflater.eof:
            data = self._read_at(_READ_SIZE, at) if inflater.needs_input else b""
            if inflater.needs_input and not data:
                raise _MismatchError
            at += len(data)
            try:
                yield inflater.decompress(data, _PIECE_SIZE)
            except isal_zlib.error:  # type: ignore[misc]  # the stub calls it an instance
                raise _MismatchError from None
        self.end = at - len(inflater.unused_data) + _TRAILER_SIZE

    def is_made_by(self, run: GzipRun) -> bool:
        """It stops at the first byte that differs."""
        assert run.deflation is not None
        if not run.deflation.block and self.size > _SAMPLE_SIZE and not self._starts_like(run.deflation):
            return False
        at = self._start

        def compare(packed: bytes) -> None:
            nonlocal at
            if packed != self._read_at(len(packed), at):
                raise _MismatchError
            at += len(packed)

        copy = _Member(run, self.size)
        with contextlib.suppress(_MismatchError):
            for piece in _without_gaps(self._content()):
                compare(copy.pack(piece))
            return at == self.end
        return False

    def _starts_like(self, deflation: Deflation) -> bool:
        """A quick look for a deflater that takes a member whole, and so cannot be stopped early."""
        if self.size > MAX_DEFLATED_BLOCK:
            return False
        sample = bytearray()
        for piece in self._content():
            sample += piece
            if len(sample) >= _SAMPLE_SIZE:
                break
        packed = deflaters.deflater_for(deflation).deflate(bytes(sample), last=True)[:_SAMPLE_PROOF]
        return packed == self._read_at(len(packed), self._start + len(self.header))


def _without_gaps(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """No empty piece, unless that is all."""
    filled = filter(None, pieces)
    yield next(filled, b"")
    yield from filled
