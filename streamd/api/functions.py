"""The Python interface: `open`, `compress` and `decompress`."""

import contextlib
import io
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from streamd.api.file_objects import ArchiveReader, ArchiveWriter, FirstFlaw, TextFile, content_of, flat
from streamd.archive.limits import DEFAULT_MAX_MEMORY, Limits
from streamd.archive.reader import read_records
from streamd.archive.writer import Writer
from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.sdk import Level

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

AnyPath = str | os.PathLike[str]


def compress(
    data: "ReadableBuffer",
    *,
    codec: str | None = None,
    level: Level = "default",
    options: Mapping[str, object] | None = None,
    reference: AnyPath | None = None,
    model: AnyPath | None = None,
    threads: int = 0,
    max_memory: int = DEFAULT_MAX_MEMORY,
) -> bytes:
    """Return an archive of `data`. Without `codec`, the content chooses one. 0 threads means all cores.

    An array of numbers is coded as samples, a channel for each column. It comes back as `data.tobytes()`.
    """
    view = memoryview(data)
    if codec in (None, "sensor") and model is None and reference is None:
        options = {**_sample_options(view, options or {}), **(options or {})}
    settings = Settings(codec, level, options or {}, _attachments(reference, model))
    archive, first_flaw = io.BytesIO(), FirstFlaw()
    with Writer(archive.write, settings, Limits(threads, max_memory), first_flaw.note) as writer:
        writer.write(flat(view))
    first_flaw.warn()
    return archive.getvalue()


def decompress(
    archive: "ReadableBuffer",
    *,
    reference: AnyPath | None = None,
    model: AnyPath | None = None,
    threads: int = 0,
    max_memory: int = DEFAULT_MAX_MEMORY,
) -> bytes:
    """Return the content of an archive, or of several joined. A pair of files comes interleaved."""
    content = io.BytesIO()  # grows in place, where joining the pieces would hold everything twice
    content.writelines(
        content_of(io.BytesIO(archive), Limits(threads, max_memory), _attachments(reference, model))
    )
    return content.getvalue()


def open(
    file: AnyPath | IO[bytes],
    mode: str = "rb",
    *,
    codec: str | None = None,
    level: Level = "default",
    options: Mapping[str, object] | None = None,
    reference: AnyPath | None = None,
    model: AnyPath | None = None,
    threads: int = 0,
    max_memory: int = DEFAULT_MAX_MEMORY,
    encoding: str | None = "utf-8",
    errors: str | None = None,
    newline: str | None = None,
) -> Any:
    """Open an archive as a file, as `gzip.open` does. `mode` is r, w, x or a, and then b or t."""
    action, form = mode[:1], mode[1:]
    if action not in ("r", "w", "x", "a") or form not in ("", "b", "t"):
        raise ValueError(f"invalid mode: {mode!r}")
    limits = Limits(threads, max_memory)
    settings = Settings(codec, level, options or {}, _attachments(reference, model))
    with contextlib.ExitStack() as owned:
        if isinstance(file, str | os.PathLike):
            if action == "a":
                _check_finished(Path(file))
            file = owned.enter_context(Path(file).open(action + "b"))
        stream: Any
        if action == "r":
            stream = io.BufferedReader(ArchiveReader(file, settings.attachments, limits, owned.pop_all()))
        else:
            stream = ArchiveWriter(file, settings, limits, owned.pop_all())
    return TextFile(stream, encoding, errors, newline) if form == "t" else stream


def _sample_options(view: memoryview, given: Mapping[str, object]) -> dict[str, object]:
    letter, shape = view.format.lstrip("@=<>!Z"), view.shape or (1,)
    parts = 2 if "Z" in view.format else 1  # of a complex number
    kind = (
        "f"
        if letter in ("e", "f", "d")
        else "i"
        if letter in set("bhilq")
        else "u"
        if letter in set("BHILQ")
        else ""
    )
    if not kind or "dtype" in given or (letter == "B" and len(shape) == 1):
        return {}
    columns = math.prod(shape[1:])
    # Rows that are longer than they are many are signals, one after the other.
    channels = columns if 0 < columns <= min(max(shape[0], 64), (1 << 16) // parts) else 1
    order = ">" * view.format.startswith((">", "!"))
    return {"dtype": f"{order}{kind}{view.itemsize // parts}", "channels": channels * parts}


def _attachments(*paths: AnyPath | None) -> Attachments:
    return Attachments(*(None if path is None else Path(path) for path in paths))


def _check_finished(path: Path) -> None:
    """What is appended to a cut archive could not be read."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            for _ in read_records(file.read):
                pass
