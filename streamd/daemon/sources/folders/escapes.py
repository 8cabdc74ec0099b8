"""Finds the files and folders that came and went between two looks, of which only notices tell."""

from collections.abc import Iterable

from inotify_simple import Event, flags

from streamd.daemon.sources.folders.folder import Parts


class Escapes:
    """It hears each batch of notices, and then of all that the scan after it has seen."""

    def __init__(self) -> None:
        self._unseen: dict[Parts, bool] = {}
        """What has appeared, and whether it may hold bytes: a folder, or a file that was written to."""
        self._leaving: dict[int, list[Parts]] = {}
        """By the kernel's cookie, what has been renamed and has not turned up in the watch."""
        self._deleted: list[Parts] = []
        self._heard: set[Parts] = set()
        self._seen: set[Parts] = set()
        self._seen_before: set[Parts] = set()  # a scan may be ahead of the notices

    def hear(self, notice: Event, path: Parts) -> None:
        is_folder = bool(notice.mask & flags.ISDIR)
        self._heard.add(path)
        if notice.mask & flags.CREATE:
            self.expect(path, is_folder)
        elif notice.mask & flags.MODIFY and path in self._unseen:
            self._unseen[path] = True
        elif notice.mask & flags.MOVED_TO:
            self._leaving.pop(notice.cookie, None)
        elif notice.mask & flags.MOVED_FROM:
            under = [each for each in self._unseen if each[: len(path)] == path] if is_folder else [path]
            self._leaving[notice.cookie] = [each for each in under if self._unseen.pop(each, False)]
        elif notice.mask & flags.DELETE and self._unseen.pop(path, False) and not is_folder:
            self._deleted.append(path)

    def expect(self, path: Parts, is_folder: bool) -> None:
        if path not in self._seen_before:
            self._unseen[path] = is_folder

    def see(self, path: Parts) -> None:
        self._unseen.pop(path, None)
        self._seen.add(path)

    def take(self) -> Iterable[Parts]:
        """What turns up with no notice, in a folder that is new, may have moved there."""
        gone = [*self._deleted, *(path for paths in self._leaving.values() for path in paths)]
        names = {path[-1] for path in self._seen - self._heard if path} if gone else ()
        escaped = [path for path in gone if path[-1] not in names and path not in self._seen]
        self._deleted, self._leaving, self._heard = [], {}, set()
        self._seen_before, self._seen = self._seen, set()
        return escaped
