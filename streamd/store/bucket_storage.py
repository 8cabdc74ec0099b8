"""A store in a bucket, laid out as it is in a folder: a backup, or the archives that were offloaded."""

import contextlib
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from streamd import files
from streamd.archive.archive_file import ArchiveFile, LocalFile
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.bucket import UnreachableError, bucket_at
from streamd.store.bucket_file import BucketFile
from streamd.store.layout import OWN_FOLDER, ArchiveName, ExpiredRange
from streamd.store.storage import Status, Storage

_APART = "give each a prefix beside the other's"


class BucketStorage(Storage):
    """A listing is kept until `streams` is asked again."""

    def __init__(self, url: str) -> None:
        self._bucket = bucket_at(url)
        self.shown = self._bucket.url
        self._folders: dict[str, dict[str, Status]] = {}
        self._copies: Path | None = None
        self._downloading = threading.Lock()

    @property
    def path(self) -> Path:
        """References and models can be large, and are fetched only once they are needed."""
        if self._copies is None:
            self._copies = Path(tempfile.mkdtemp(prefix="streamd-"))
            weakref.finalize(self, shutil.rmtree, self._copies, ignore_errors=True)
            self._download(lambda name: not layout.is_attachment(name))
        return self._copies

    def discard_copies(self) -> None:
        if self._copies is not None:
            shutil.rmtree(self._copies, ignore_errors=True)

    def check_apart(self) -> None:
        """Before it becomes a store. One that lay under another would count among that one's streams."""
        url, own = self.shown, f"/{OWN_FOLDER}/"
        for key in self._bucket.list():
            if own in key:
                raise StreamdError(f"the store {url}/{key.partition(own)[0]} lies under {url}; {_APART}")
        while (url := url.rpartition("/")[0]) != "s3:/":
            with contextlib.suppress(UnreachableError):  # the keys may be good for this prefix alone
                if bucket_at(url).list(OWN_FOLDER):
                    raise StreamdError(f"{self.shown} lies under the store {url}; {_APART}")

    def own_files(self) -> dict[str, Status]:
        return {key.partition("/")[2]: status for key, status in self._bucket.list(OWN_FOLDER).items()}

    def own_file(self, name: str) -> Path:
        with self._downloading:
            if not (path := self.path / OWN_FOLDER / name).exists():
                self._download(lambda found: found == name)
        return path

    def _download(self, is_wanted: Callable[[str], bool]) -> None:
        for name, status in self.own_files().items():
            if is_wanted(name):  # the library lists no key with ".." in its path
                files.make_private_folders((path := self.path / OWN_FOLDER / name).parent)
                with files.whole_file(path, overwrite=True, mode=0o600) as file:
                    file.writelines(BucketFile(self.shown, f"{OWN_FOLDER}/{name}", status.size).pieces())

    def save_own_file(self, name: str, source: Path) -> None:
        with LocalFile(os.open(source, os.O_RDONLY)) as file:
            self._bucket.put(f"{OWN_FOLDER}/{name}", file.pieces())

    def streams(self) -> list[str]:
        folders = defaultdict[str, dict[str, Status]](dict)
        for key, status in self._bucket.list().items():
            folder, _, name = key.rpartition("/")
            if folder and "/." not in f"/{folder}" and layout.marks_a_stream(name):
                folders[folder][name] = status
        self._folders = dict(folders)
        return list(folders)

    def _listing(self, stream: str) -> dict[str, Status]:
        if stream not in self._folders:
            found = self._bucket.list(stream, deep=False)
            self._folders[stream] = {key.rpartition("/")[2]: status for key, status in found.items()}
        return self._folders[stream]

    def archives(self, stream: str) -> list[ArchiveName]:
        return layout.archives_among(self._listing(stream))

    def expired(self, stream: str) -> list[ExpiredRange]:
        return layout.expired_among(self._listing(stream))

    def status(self, stream: str, name: ArchiveName) -> Status | None:
        return self._listing(stream).get(str(name))

    def open(self, stream: str, name: ArchiveName) -> ArchiveFile | None:
        status = self.status(stream, name)
        return BucketFile(self.shown, f"{stream}/{name}", status.size) if status else None

    def place_of(self, stream: str, name: ArchiveName) -> str:
        return f"{self.shown}/{stream}/{name}"

    def put(
        self, stream: str, name: ArchiveName | ExpiredRange, pieces: Iterable[bytes], closed_ns: int
    ) -> None:
        """An object's time is that of its upload, whatever `closed_ns` says."""
        size, now = self._bucket.put(f"{stream}/{name}", pieces), time.time_ns()
        self._listing(stream)[str(name)] = Status(size, now, now)

    def delete(self, stream: str, name: ArchiveName | ExpiredRange) -> None:
        self._bucket.delete(f"{stream}/{name}")
        self._listing(stream).pop(str(name), None)

    def note_expired(self, stream: str, expired: ExpiredRange) -> None:
        if expired not in (known := self.expired(stream)):
            self.put(stream, expired, [], 0)
        for other in filter(expired.supersedes, known):
            self.delete(stream, other)
