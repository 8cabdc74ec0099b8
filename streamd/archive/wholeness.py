"""Tells from an archive's marks whether its content, read from end to end, is what was once stored."""

from collections.abc import Iterable, Iterator

from streamd.archive.archive_file import LocalFile
from streamd.archive.content import Content
from streamd.archive.marks import Damaged, FileCursor, Mark
from streamd.archive.walker import Loss, Walker
from streamd.sdk import DamagedError, StreamdError


def known_damage(marks: Iterable[Mark]) -> list[Loss]:
    """Bytes that pass the archive's checksums, because they were wrong before it was written."""
    cause = "they were damaged in the journal"
    return [Loss(mark.at, mark.at + mark.size, cause) for mark in marks if isinstance(mark, Damaged)]


def undamaged(contents: Iterable[Content]) -> Iterator[Content]:
    for content in contents:
        for loss in known_damage(content.marks):
            raise DamagedError(f"{loss}; `streamd recover` writes what there is")
        yield content


class WatchedFiles:
    """Follows the files of a watched folder through an archive, which may have pieces of any number."""

    def __init__(self) -> None:
        self._last: FileCursor | None = None
        self.are_several = False
        self._has_gap = False

    def add(self, marks: Iterable[Mark]) -> None:
        for mark in marks:
            if not isinstance(mark, FileCursor):
                continue
            last = self._last
            if last is not None and mark.version == last.version:
                self._has_gap |= mark.start != last.size
            elif mark.start == mark.size > 0:
                continue  # news of a file in an earlier archive, such as its new name
            else:
                self.are_several |= last is not None
                self._has_gap |= mark.start > 0
            self._last = mark

    def flaw(self, *, at_end: bool) -> str | None:
        """Why the content is not one whole file."""
        is_unfinished = at_end and self._last is not None and self._last.status in ("open", "cut")
        if not (self.are_several or self._has_gap or is_unfinished):
            return None
        held = "several files" if self.are_several else "only part of a file"
        return (
            f"it is from a store, and holds {held}; "
            "use `streamd restore --store ARCHIVE -o DIR` or `streamd cat --store ARCHIVE '*'`"
        )

    def check(self, *, at_end: bool) -> None:
        if flaw := self.flaw(at_end=at_end):
            raise StreamdError(flaw)


def one_whole_file(contents: Iterable[Content]) -> Iterator[Content]:
    """Raises as soon as the content shows itself to be anything else. A stream counts as a file."""
    files = WatchedFiles()
    for content in undamaged(contents):
        files.add(content.marks)
        files.check(at_end=False)
        yield content
    files.check(at_end=True)


def check_ahead(descriptor: int) -> None:
    """For a watched folder's archive, raises without decoding what `one_whole_file` would come to."""
    files = WatchedFiles()
    for step in Walker(LocalFile(descriptor), growing=True).steps():
        if step.size and not any(isinstance(mark, FileCursor) for mark in step.marks):
            files.check(at_end=False)
            return
        files.add(step.marks)
        if files.are_several:
            break
    files.check(at_end=True)
