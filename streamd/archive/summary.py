"""What an archive holds, read without decoding it."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from streamd.archive.marks import FilePart, GzipOriginal, GzipRecipe, Packing, Reads
from streamd.archive.read_figures import ReadFigures, figures_of
from streamd.archive.reader import read_records
from streamd.archive.records import Chunk, Header, Marks
from streamd.codecs.registry import codec_to_decode, name_options
from streamd.sdk import Codec, StreamdError


class FileSummary(msgspec.Struct, omit_defaults=True):
    name: str
    size: int
    mate: int = 0
    gzip: Packing | None = None
    gzip_size: int | None = None
    gzip_sha256: str | None = None
    gzip_md5: str | None = None
    gzip_recipe: str | None = None
    """What reproduces the original, if that was recorded."""
    reads: ReadFigures | None = None


class CodecSummary(msgspec.Struct):
    name: str
    version: int
    options: dict[str, object]
    loss: str | None
    needs: list[str]
    distribution: str | None


class Summary(msgspec.Struct):
    size: int = 0
    stored: int = 0
    segments: int = 0
    chunks: int = 0
    codecs: list[CodecSummary] = []
    costs: dict[str, int] = {}
    files: list[FileSummary] = []
    reads: ReadFigures | None = None


def _installed_codec(header: Header) -> Codec[Any] | None:
    try:
        return codec_to_decode(header.codec, header.codec_version, header.distribution)
    except StreamdError:
        return None


def _fit_for_json(value: object) -> object:
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, RecursionError):  # MessagePack can say more
        return f"<{type(value).__name__}>"


def _codec_summary(header: Header, codec: Codec[Any] | None) -> CodecSummary:
    values = [*map(_fit_for_json, header.options)]
    options = {str(number): value for number, value in enumerate(values)}
    with contextlib.suppress(StreamdError):  # they are a newer release's
        options = name_options(codec, values) if codec else options
    needs = [*map(str, header.needs)]
    return CodecSummary(header.codec, header.codec_version, options, header.loss, needs, header.distribution)


def summarize(read: Callable[[int], bytes]) -> Summary:
    summary = Summary()
    costs: Counter[str] = Counter()
    codecs: dict[str, CodecSummary] = {}
    files: dict[tuple[bytes, int], FileSummary] = {}
    recipes: dict[tuple[bytes, int], str] = {}
    counted: list[Reads] = []
    part: FilePart | None = None
    offset = 0

    def counted_read(size: int) -> bytes:
        data = read(size)
        summary.stored += len(data)
        return data

    def end_part(at: int) -> None:
        if part is not None:
            files[part.name, part.mate].size += at - part.at

    for record in read_records(counted_read):
        if isinstance(record, Header):
            end_part(offset)
            part, offset = None, record.offset
            summary.segments += 1
            codec = _installed_codec(record)
            codecs.setdefault(repr(used := _codec_summary(record, codec)), used)
        elif isinstance(record, Chunk):
            offset += record.size
            summary.size += record.size
            summary.chunks += 1
            if codec is not None:
                costs.update(codec.costs(record.payload))
        elif isinstance(record, Marks):
            for mark in record.marks:
                if isinstance(mark, FilePart):
                    end_part(mark.at)
                    part = mark
                    name = os.fsdecode(mark.name).encode(errors="backslashreplace").decode()
                    files.setdefault((mark.name, mark.mate), FileSummary(name, 0, mark.mate, mark.gzip))
                elif isinstance(mark, GzipOriginal) and (file := files.get((mark.name, mark.mate))):
                    file.gzip_size, file.gzip_sha256, file.gzip_md5 = (
                        mark.size,
                        mark.sha256.hex(),
                        mark.md5.hex(),
                    )
                elif isinstance(mark, GzipRecipe):
                    recipes[mark.name, mark.mate] = mark.describe()
                elif isinstance(mark, Reads):
                    counted.append(mark)
    end_part(offset)
    is_lossy = any(used.loss for used in codecs.values())
    for key, file in files.items():
        file.gzip_recipe = None if is_lossy else recipes.get(key)
        if file.mate and sum(other.mate == file.mate for other in files.values()) == 1:
            file.reads = figures_of([mark for mark in counted if mark.mate == file.mate], file.size)
    summary.reads = figures_of(counted, summary.size)
    summary.codecs, summary.costs, summary.files = list(codecs.values()), dict(costs), list(files.values())
    return summary
