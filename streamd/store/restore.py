"""Writes a store's streams out as files: a watched folder as its tree, any other stream as one file."""

import contextlib
import itertools
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import xxhash

from streamd import files, gzip_files
from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, GzipKind
from streamd.archive.walker import Loss
from streamd.sdk import StreamdError
from streamd.store.journal_file import JournalReader
from streamd.store.reader import Span, Store

_MAX_PACKERS = 64
_MAX_FILE_NAME = 255


class _Draft:
    """A file being put together under a temporary name. It holds no descriptor between writes."""

    def __init__(self, path: Path, start: int, gzip: GzipKind | None = None) -> None:
        self.path = path
        self.start = self.size = start
        self.cursor: FileCursor | None = None
        self.hash = xxhash.xxh3_128()
        self.loss: str | None = None
        self._gzip = gzip
        self._packer: gzip_files.Packer | None = None
        files.create(path, 0o600).close()

    def write(self, data: bytes, loss: str | None) -> None:
        self.loss = self.loss or loss
        self.hash.update(data)
        if self._gzip is None:
            self._append(data)
        else:
            self._packer = self._packer or gzip_files.Packer(self._append, self._gzip)
            self._packer.write(data)

    def rest(self) -> None:
        """End the gzip member. Another write starts a new one."""
        if self._packer is not None:
            self._packer.close()
        self._packer = None

    def _append(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(data)


class Restorer:
    """`warn` hears of what is worth knowing, and `fail` of each thing that did not come back whole."""

    def __init__(
        self,
        store: Store,
        target: Path,
        *,
        overwrite: bool,
        warn: Callable[[str], object],
        fail: Callable[[str], object],
    ) -> None:
        self._store = store
        self._target = target
        self._overwrite = overwrite
        self._warn = warn
        self._fail = fail
        self._placed: set[bytes] = set()

    def restore(self, names: Sequence[str]) -> int:
        """Returns how many files were written."""
        if self._target.resolve().is_relative_to(self._store.path.resolve()):
            raise StreamdError(f"{self._target} is inside the store")
        self._target.mkdir(parents=True, exist_ok=True)
        self._store.ask_journal(JournalReader.index)
        folders = {str(parent) for name in names for parent in Path(name).parents}
        # Asked first: a file that is archived in the meantime then shows in what is read.
        unstored = self._store.ask_journal(JournalReader.unstored) or {}
        for name in names:
            with tempfile.TemporaryDirectory(dir=self._target, prefix=".streamd-") as scratch:
                drafts = _Drafts(Path(scratch))
                self._restore_stream(name, drafts, is_folder=name in folders)
            self._report_unstored(name, unstored.get(name, {}), drafts.modified)
        return len(self._placed)

    def _report_unstored(self, name: str, seen: dict[bytes, int], restored: dict[bytes, int]) -> None:
        if late := sorted(path for path, at in seen.items() if path not in restored or restored[path] < at):
            others = f" and {len(late) - 1} more are" if late[1:] else " is"
            self._fail(
                f"{name}: {os.fsdecode(late[0].rpartition(b'/')[2])}{others} not archived yet; "
                "the daemon packs all that waits when it is stopped"
            )

    def _restore_stream(self, name: str, drafts: "_Drafts", is_folder: bool) -> None:
        losses: list[Loss] = []
        for span in self._store.spans(name, on_loss=losses.append):
            drafts.add(span)
        for loss in losses:
            self._fail(f"{name}: {loss}")
        if drafts.plain is not None:
            suffix = ".partial" if losses else ".stream" if is_folder else ""
            self._place(drafts.plain, name.encode(), suffix)
        by_name = defaultdict(list)
        for version in drafts.finish():
            by_name[version[-1][1].name].append(version)
        # Files with names of their own go first, so that no older version takes one.
        for path, versions in by_name.items():
            self._place_version(path, versions[-1], "")
        for path, versions in by_name.items():
            for number, version in enumerate(versions[:-1], 1):
                self._place_version(path, version, f".~{number}~")

    def _place_version(self, path: bytes, fragments: list[tuple[_Draft, FileCursor]], age: str) -> None:
        for draft, cursor in fragments:
            flaw = _flaw(draft, cursor, is_last=draft is fragments[-1][0])
            suffix = age + (f".from-{draft.start}" if draft.start else "") + (".partial" if flaw else "")
            os.utime(draft.path, ns=(cursor.mtime_ns, cursor.mtime_ns))
            draft.path.chmod(cursor.mode & 0o777)
            if (placed := self._place(draft, path, suffix)) is None:
                continue
            if age:
                note = f" ({flaw})" if flaw else ""
                self._warn(f"{os.fsdecode(path)} was rewritten; an earlier version{note} is in {placed}")
            elif flaw:
                self._fail(f"{os.fsdecode(path)} is not complete: {flaw}; what there is, is in {placed}")

    def _place(self, draft: _Draft, path: bytes, suffix: str) -> str | None:
        *folders, name = path.split(b"/")
        if b"\0" in path or any(part in (b"", b".", b"..") for part in [*folders, name]):
            self._fail(f"{os.fsdecode(path)!r} is not restored: the name leads outside the folder")
            return None
        for extra in itertools.count():
            ending = (suffix + "~" * extra).encode()
            final = name[: _MAX_FILE_NAME - len(ending)] + ending
            if (whole := b"/".join([*folders, final])) not in self._placed:
                break
        shown = str(self._target / os.fsdecode(whole))
        try:
            with files.folder_below(self._target, folders, create=True) as folder:
                if not self._overwrite and _exists(final, folder):
                    self._fail(f"{shown} already exists; use -f to overwrite it")
                    return None
                os.replace(draft.path, final, dst_dir_fd=folder)
        except OSError as error:
            link = "; symbolic links are not followed" if isinstance(error, NotADirectoryError) else ""
            self._fail(f"{shown}: {error.strerror}{link}")
            return None
        self._placed.add(whole)
        if draft.loss:
            self._warn(f"{shown} is a lossy copy: {draft.loss}")
        return shown


def _exists(name: bytes, folder: int) -> bool:
    with contextlib.suppress(FileNotFoundError):
        os.lstat(name, dir_fd=folder)
        return True
    return False


def _flaw(draft: _Draft, cursor: FileCursor, is_last: bool) -> str | None:
    if draft.start or not is_last:
        return "a part of it is missing from the store"
    if not draft.loss and draft.hash.digest() != cursor.digest:
        return "it does not match its checksum"
    if cursor.status == "cut":
        return "the gzip file was cut short or damaged"
    return "its end had not been stored" if cursor.status == "open" else None


class _Drafts:
    """Sorts one stream's content into files."""

    def __init__(self, folder: Path) -> None:
        self.plain: _Draft | None = None
        self.modified: dict[bytes, int] = {}
        """When each file had last been modified, as of its latest piece."""
        self._paths = (folder / str(number) for number in itertools.count())
        self._versions: dict[int, list[_Draft]] = {}
        self._packing: dict[_Draft, None] = {}

    def add(self, span: Span) -> None:
        content, fresh = span
        cursors = [mark for mark in content.marks if isinstance(mark, FileCursor)]
        for cursor in cursors:
            if cursor.at >= fresh:
                self._add_piece(cursor, content)
        if content.size and not cursors:
            self.plain = self.plain or _Draft(next(self._paths), 0)
            self.plain.write(content.between(fresh, content.end), content.loss)

    def _add_piece(self, cursor: FileCursor, content: Content) -> None:
        fragments = self._versions.pop(cursor.version, [])
        self._versions[cursor.version] = fragments  # the last to be heard of is the newest
        if fragments and not fragments[-1].size:
            fragments.pop()  # while a file is empty, how it is packed is not known
        if not fragments or fragments[-1].size != cursor.start:
            fragments.append(_Draft(next(self._paths), cursor.start, cursor.gzip))
        draft = fragments[-1]
        draft.cursor, draft.size = cursor, cursor.size
        self.modified[cursor.name] = cursor.mtime_ns
        draft.write(content.piece(cursor), content.loss if cursor.end > cursor.at else None)
        self._packing.pop(draft, None)
        self._packing[draft] = None
        if len(self._packing) > _MAX_PACKERS:
            oldest = next(iter(self._packing))
            del self._packing[oldest]
            oldest.rest()

    def finish(self) -> list[list[tuple[_Draft, FileCursor]]]:
        """Each version of each file, oldest first. It has several fragments only if a part is missing."""
        for draft in self._packing:
            draft.rest()
        return [
            [(draft, draft.cursor) for draft in drafts if draft.cursor] for drafts in self._versions.values()
        ]
