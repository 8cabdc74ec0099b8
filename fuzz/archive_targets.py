"""The commands that read archives and models. Whatever those hold, a command must end as it means to."""

import contextlib
import functools
import io
import itertools
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from targets import Target

import archive_samples
import sensor_samples
import streamd
import text_samples
from streamd.archive.limits import Limits
from streamd.archive.reader import decode, read_records
from streamd.archive.records import MAGIC
from streamd.cli import main
from streamd.codecs.attachments import Attachments
from streamd.codecs.primed import MAGIC as MODEL_MAGIC
from streamd.codecs.primed import Model
from streamd.codecs.registry import Settings
from streamd.sdk import Lesson, StreamdError, pack_varint, unpack_varint

_HEADER, _MARKS, _PACKED_MARKS, _INDEX, _MESSAGES = 1, 2, 3, 7, 8
_COMMANDS = [
    "decompress ARCHIVE -c",
    "decompress ARCHIVE -c --interleave",
    "decompress ARCHIVE -c --gzip",
    "decompress ARCHIVE -cf --gzip --mate /dev/null",
    "decompress ARCHIVE -c --interleave --records 2:3",
    "recover ARCHIVE -c",
    "info ARCHIVE",
    "info ARCHIVE --json",
    "info ARCHIVE --manifest",
    "ls --store STORE",
    "ls --store STORE --manifest",
    "cat --store STORE ** --format jsonl --since 2001-01-01",
]


class Record(msgspec.Struct):
    kind: int | None
    """None for a chunk."""
    parts: list[Any]


class Opened(msgspec.Struct):
    """An archive that gets its lengths, Zstandard frames and checksums after it is mutated."""

    command: int
    records: list[Record]


class Raw(msgspec.Struct):
    command: int
    pieces: list[bytes]


class Trained(msgspec.Struct):
    model: list[Any]
    data: bytes


def _joined(parts: list[Any]) -> bytes:
    """Bytes stand for themselves, a number for its varint, and all else for its MessagePack."""
    return b"".join(
        part
        if isinstance(part := _sealed(each), bytes)
        else pack_varint(abs(part))
        if isinstance(part, int)
        else msgspec.msgpack.encode(part)
        for each in parts
    )


def _sealed(tree: Any) -> Any:
    match tree:
        case {"framed": [*parts]}:
            return zstandard.compress(_joined(parts))
        case {"sized": [*parts]}:
            return pack_varint(len(data := _joined(parts))) + data
        case {"indexed": [*parts]}:
            return (data := _joined(parts)) + len(data).to_bytes(4, "little")
        case [*items]:
            return [*map(_sealed, items)]
    return tree


def _seal(records: list[Record]) -> bytes:
    archive, checksum = bytearray(), 0
    for record in records:
        is_control = record.kind is not None
        body = bytes([(record.kind or 0) & 0xFF] * is_control) + _joined(record.parts)
        data = pack_varint(len(body) << 1 | is_control) + body
        if record.kind == _HEADER:
            data, checksum = MAGIC + b"\1" + data, 0
        checksum = zlib.crc32(data, checksum)
        archive += data + checksum.to_bytes(4, "little")
    return bytes(archive)


def _open(archive: bytes) -> Iterator[Record]:
    at = 0
    while at < len(archive):
        head, at = unpack_varint(archive, at + 5 * archive.startswith(MAGIC, at))
        body, at = archive[at : at + (head >> 1)], at + (head >> 1) + 4
        kind, data = body[0], body[1:]
        if not head & 1:
            size, start = unpack_varint(body)
            yield Record(None, [size, body[start:]])
        elif kind == _HEADER:
            yield Record(kind, [msgspec.msgpack.decode(data)])
        elif kind == _MARKS:
            yield Record(kind, [_open_marks(data)])
        elif kind == _PACKED_MARKS:
            yield Record(kind, [{"framed": [_open_marks(zstandard.decompress(data))]}])
        elif kind == _INDEX:
            yield Record(
                kind, [{"indexed": [{"framed": [msgspec.msgpack.decode(zstandard.decompress(data))]}]}]
            )
        else:
            yield Record(kind, [data])


def _open_marks(data: bytes) -> list[Any]:
    marks = msgspec.msgpack.decode(data)
    for mark in marks:
        if mark[0] == _MESSAGES:
            size, start = unpack_varint(table := zstandard.decompress(mark[5]))
            head = msgspec.msgpack.decode(table[start : start + size])
            mark[5] = {"framed": [{"sized": [head]}, table[start + size :]]}
    return marks


@contextlib.contextmanager
def _no_output() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        with contextlib.redirect_stdout(sys.stdout):  # a command may replace it
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def _run(scratch: Path, command: int, archive: bytes) -> None:
    path = scratch / "store" / "plant" / "00000000-0.smd"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(archive)
    places = {"ARCHIVE": str(path), "STORE": str(scratch / "store")}
    words = [places.get(word, word) for word in _COMMANDS[command % len(_COMMANDS)].split()]
    with _no_output(), contextlib.redirect_stderr(errors := io.StringIO()):
        main([*words, "-T1", "--max-memory", "400M"], standalone_mode=False)
    assert "out of memory" not in errors.getvalue()


def _content(archive: bytes) -> list[bytes]:
    """Also of one that is marked as damaged, which `decompress` refuses."""
    contents = decode(read_records(io.BytesIO(archive).read), Limits(1), Attachments())
    return [content.data for content in contents]


def _samples() -> Iterator[tuple[int, bytes]]:
    archives = archive_samples.archives().values()
    for archive in archives:  # or else every case would stop at its first checksum
        assert _content(_seal(list(_open(archive)))) == _content(archive)
    return itertools.product(range(len(_COMMANDS)), archives)


def sealed(scratch: Path) -> Target:
    return Target(
        Opened,
        lambda: (Opened(command, list(_open(archive))) for command, archive in _samples()),
        lambda case: _run(scratch, case.command, _seal(case.records)),
    )


def raw(scratch: Path) -> Target:
    return Target(
        Raw,
        lambda: (Raw(command, [archive]) for command, archive in _samples()),
        lambda case: _run(scratch, case.command, b"".join(case.pieces)),
    )


def _models() -> Iterator[Trained]:
    for name, data in (("zstd", text_samples.log(4)), ("sensor", sensor_samples.table(5))):
        codec, options = Settings(name, "fast").resolve(data)
        lessons = [Lesson(data, codec.encoder(options).encode(data).payload)]
        model = Model(name, codec.version, msgspec.structs.asdict(options), lessons)
        yield Trained(msgspec.msgpack.decode(msgspec.msgpack.encode(model)), data)


def _use_model(path: Path, case: Trained) -> None:
    path.write_bytes(MODEL_MAGIC + zstandard.compress(msgspec.msgpack.encode(case.model)))
    limits = {"model": path, "threads": 1, "max_memory": 400 << 20}
    try:
        archive = streamd.compress(case.data, **limits)
    except StreamdError:
        return
    assert streamd.decompress(archive, **limits) == case.data


def model(scratch: Path) -> Target:
    return Target(Trained, _models, functools.partial(_use_model, scratch / "model"))
