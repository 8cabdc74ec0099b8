"""Writes a store's streams out as files: a watched folder as its tree, any other stream as one file."""

import contextlib
import itertools
import os
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from streamd import files
from streamd.archive.marks import FileCursor
from streamd.archive.walker import Loss
from streamd.gzip.recipes import NO_RECIPE, STALE_INDEX
from streamd.sdk import StreamdError
from streamd.store.contents import Contents, file_path
from streamd.store.groups import group_of
from streamd.store.partial_files import PartialFile, PartialFiles
from streamd.store.query import Match, Query
from streamd.store.reader import StoreReader
from streamd.store.selection import EVERYTHING
from streamd.store.shortfalls import Shortfalls

_MAX_FILE_NAME = 255


class Restorer:
    """`shortfalls` hears of each thing that did not come back whole."""

    def __init__(self, store: StoreReader, target: Path, shortfalls: Shortfalls, *, overwrite: bool) -> None:
        self._store = store
        self._target = target
        self._overwrite = overwrite
        self._shortfalls = shortfalls
        self._warn, self._fail = shortfalls.warn, shortfalls.fail
        self._placed: set[bytes] = set()
        self._repacked: list[str] = []
        self._created: set[bytes] = set()
        self._folder_modes: dict[bytes, int] = {}

    def restore(self, query: Query) -> int:
        """Returns how many files were written."""
        if self._target.resolve().is_relative_to(self._store.path.resolve()):
            raise StreamdError(f"{self._target} is inside the store")
        self._target.mkdir(parents=True, exist_ok=True)
        names = Counter(name for match in query.matches for name in self._names(match))
        folders = {str(parent) for name in names for parent in Path(name).parents}
        parts: dict[str, list[PartialFile]] = defaultdict(list)
        with tempfile.TemporaryDirectory(dir=self._target, prefix=".streamd-") as scratch:
            for match in query.matches:
                drafts, group = self._read(match, Path(tempfile.mkdtemp(dir=scratch))), group_of(match.stream)
                for topic, draft in drafts.plain.items():
                    name = group.name_of(topic) if group and topic is not None else match.stream
                    parts[name].append(draft)
                    if len(parts[name]) >= names[name]:
                        self._place_plain(name, parts.pop(name), folders)
                self._place_files(match.stream, drafts)
                self._note_folder_modes(match)
            for name, left in parts.items():
                self._place_plain(name, left, folders)
        self._open_up_folders()
        self._shortfalls.of_query(query)
        self._shortfalls.of_skipped(query)
        if self._repacked:
            others = f" and {len(self._repacked) - 1} more" * (len(self._repacked) > 1)
            self._warn(f"{self._repacked[0]}{others}: {NO_RECIPE}")
        return len(self._placed)

    def _note_folder_modes(self, match: Match) -> None:
        """Each stream's latest word counts. Where streams disagree, a folder gets what all of them allow."""
        latest: dict[bytes, int] = {}
        for file in sorted(match.contents.files if match.contents else (), key=lambda file: file.cursor.at):
            folder = file_path(match.stream, file.cursor)
            for mode in reversed(file.cursor.folder_modes):
                latest[folder := folder.rpartition(b"/")[0]] = mode
        for folder, mode in latest.items():
            self._folder_modes[folder] = self._folder_modes.get(folder, 0o777) & mode

    def _open_up_folders(self) -> None:
        """They are made private, and stay so unless their permissions are known."""
        for folder in sorted(self._created & self._folder_modes.keys(), reverse=True):
            with files.folder_below(self._target, folder.split(b"/")) as opened:
                os.fchmod(opened, self._folder_modes[folder])

    def _names(self, match: Match) -> list[str]:
        if (group := group_of(match.stream)) is None:
            return [match.stream]
        return list(
            map(group.name_of, filter(match.topics, Contents(self._store, match.stream).catalog.topics))
        )

    def _read(self, match: Match, scratch: Path) -> PartialFiles:
        name, selection = match.stream, match.selection(EVERYTHING)
        drafts, losses = PartialFiles(scratch, selection, by_topic=group_of(name) is not None), list[Loss]()
        for span in self._store.spans(name, selection, on_loss=losses.append):
            drafts.add(span)
        on_loss = self._shortfalls.while_reading(match)
        for loss in losses:
            on_loss(loss)
        for draft in drafts.plain.values():
            draft.is_partial = bool(losses)
        return drafts

    def _place_plain(self, name: str, parts: list[PartialFile], folders: set[str]) -> None:
        """A topic has several parts if its grouping has changed."""
        first, *later = sorted(parts, key=lambda part: part.arrived)
        for part in later:
            first.extend(part)
        self._place(first, name.encode(), ".partial" if first.is_partial else ".stream" * (name in folders))

    def _place_files(self, name: str, drafts: PartialFiles) -> None:
        finished, by_name = drafts.finish(), defaultdict(list)
        for version in finished:
            by_name[file_path(name, version[-1][1])].append(version)
        whole = [
            draft for version in finished for draft, cursor in version[-1:] if not _flaw(draft, cursor, True)
        ]
        with ThreadPoolExecutor(self._store.limits.cores) as threads:
            for draft, failure in zip(whole, threads.map(PartialFile.pack_as_original, whole), strict=True):
                if failure and draft.cursor:
                    self._fail(f"{os.fsdecode(draft.cursor.name)} is restored, but {failure}")
        # Files with names of their own go first, so that no older version takes one.
        for path, versions in by_name.items():
            self._place_version(path, versions[-1], "")
        for path, versions in by_name.items():
            for number, version in enumerate(versions[:-1], 1):
                self._place_version(path, version, f".~{number}~")

    def _place_version(self, path: bytes, fragments: list[tuple[PartialFile, FileCursor]], age: str) -> None:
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
            elif cursor.gzip == "bam" and (draft.loss or not draft.recipe):
                self._warn(f"{placed}: {STALE_INDEX}")
            elif cursor.gzip and not (draft.recipe or draft.loss):
                self._repacked.append(placed)

    def _place(self, draft: PartialFile, path: bytes, suffix: str) -> str | None:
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
        above = (b"/".join(folders[: depth + 1]) for depth in range(len(folders)))
        self._created |= {each for each in above if not os.path.lexists(self._target / os.fsdecode(each))}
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


def _flaw(draft: PartialFile, cursor: FileCursor, is_last: bool) -> str | None:
    if draft.start or not is_last:
        return "a part of it is missing from the store"
    if not draft.loss and draft.hash.digest() != cursor.digest:
        return "it does not match its checksum"
    if cursor.status == "cut":
        return "the gzip file was cut short or damaged"
    return "its end had not been stored" if cursor.status != "whole" else None
