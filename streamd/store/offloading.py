"""Moves closed archives to a bucket, so that a kill at any moment loses nothing and leaves nothing behind.

1. The archive's pointer is written to the store's `pending` folder.
2. The archive is uploaded, read back and compared.
3. The pointer moves to the stream's folder, and the archive is deleted.

Deleting an offloaded archive moves its pointer back to `pending`, where `delete_objects` finds it.
"""

import contextlib
import fcntl
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from streamd import files
from streamd.archive.archive_file import ArchiveFile
from streamd.archive.catalog import index_of, walked_catalog
from streamd.archive.walker import Loss
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.bucket import bucket_at
from streamd.store.bucket_file import BucketFile, flaw_of_object
from streamd.store.bucket_storage import BucketStorage
from streamd.store.folder_storage import FolderStorage
from streamd.store.gaps import is_expired, split_gap
from streamd.store.layout import ArchiveName
from streamd.store.pointers import DAMAGED_POINTER, Pointer, move_pointer, read_pointer
from streamd.store.store_files import StoreFiles


def claim_bucket(store: StoreFiles, url: str) -> BucketStorage:
    """Gives it all that reading its archives needs, should the store itself be lost."""
    remote = BucketStorage(url)
    held = remote.own_files()
    if "backup" in held:
        raise StreamdError(f"{url} is a backup; give `offload` a `url` of its own")
    if "id" in held and not _has_id(url, held["id"].size, layout.id_path(store.path)):
        raise StreamdError(f"{url} belongs to another store; give `offload` a `url` of its own")
    if not held:
        remote.check_apart()
    for name, status in store.storage.own_files().items():
        is_new = name not in held or held[name].size != status.size
        if is_new and (name == "version" or layout.goes_with_archives(name)):
            remote.save_own_file(name, store.storage.own_file(name))
    return remote


def _has_id(url: str, size: int, id_path: Path) -> bool:
    """It takes no room on the disk, which may be full."""
    return BucketFile(url, f"{layout.OWN_FOLDER}/id", size).read(size, 0) == id_path.read_bytes()


def offload(store: StoreFiles, remote: BucketStorage, stream: str, name: ArchiveName) -> None:
    local = FolderStorage(store.path)
    status = local.status(stream, name)
    if status is None or status.is_offloaded or (file := local.open(stream, name)) is None:
        return
    with file:
        catalog, losses = walked_catalog(file, growing=False)
        if losses:
            raise StreamdError(f"{local.place_of(stream, name)} is damaged, and stays ({losses[0].cause})")
        end = max(catalog.end, name.offset)
        pointer = Pointer(remote.shown, stream, name, end, file.size, status.closed_ns)
        pending, was_there = pointer.pending_in(store.path), _is_there(remote, pointer, file)
        # An object that this store has not begun may be the only copy of what another history had.
        if not was_there and remote.status(stream, name) and not pending.exists():
            raise StreamdError(
                f"{remote.place_of(stream, name)} is another archive, as when this store is from a backup; "
                "give `offload` a new `url`"
            )
        pointer.write(pending, file.last_index() or index_of(catalog))
        with _locked(pending) as is_pending:
            if not is_pending:
                return
            _copy_expired(store, remote, stream)
            if not was_there:
                remote.put(stream, name, file.pieces(), pointer.closed_ns)
                if not _is_there(remote, pointer, file):
                    raise StreamdError(
                        f"{remote.place_of(stream, name)} differs from the archive that was sent"
                    )
            _replace_archive(local, pointer)


def _is_there(remote: BucketStorage, pointer: Pointer, file: ArchiveFile) -> bool:
    status = remote.status(pointer.stream, pointer.name)
    return status is not None and status.size == file.size and pointer.open().digest() == file.digest()


def _replace_archive(local: FolderStorage, pointer: Pointer) -> None:
    stream, name = pointer.stream, pointer.name
    try:
        move_pointer(pointer.pending_in(local.path), local.pointer_path(stream, name))
        local.path_of(stream, name).unlink()
    except FileNotFoundError:  # it has expired or been erased meanwhile
        local.delete(stream, name)


@contextlib.contextmanager
def _locked(pending: Path) -> Iterator[bool]:
    """Gives whether the file is still there. So `streamd rm` waits for an upload, and then deletes it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):
            fcntl.flock(stack.enter_context(files.opened(pending, os.O_RDWR)), fcntl.LOCK_EX)
        yield pending.exists()


def _copy_expired(store: StoreFiles, remote: BucketStorage, stream: str) -> None:
    """Or else one who reads the bucket alone would take those bytes for lost."""
    ranges = store.expired(stream)
    for expired in ranges:
        if not any(other.supersedes(expired) for other in ranges):
            remote.note_expired(stream, expired)


def delete_objects(store: StoreFiles) -> None:
    """Those of the archives that have expired or been removed."""
    for path in layout.pending_path(store.path).glob("[!.]*"):
        if (pointer := read_pointer(path)) is None or store.storage.status(pointer.stream, pointer.name):
            continue
        stream, remote = pointer.stream, BucketStorage(pointer.url)
        if all(map(is_expired, split_gap(pointer.name.offset, pointer.end, store.expired(stream)))):
            with _locked(path):
                _copy_expired(store, remote, stream)
                remote.delete(stream, pointer.name)
                if not (store.archives(stream) or remote.archives(stream)):
                    for expired in remote.expired(stream):
                        remote.delete(stream, expired)
                path.unlink(missing_ok=True)


def checked_objects(local: FolderStorage) -> Iterator[tuple[str, ArchiveName, Loss | None]]:
    """Each offloaded archive with its stream, and what is lost of it as far as a listing shows."""
    by_url = defaultdict[str, list[Pointer]](list)
    for stream in local.streams():
        for name in local.archives(stream):
            if not ((status := local.status(stream, name)) and status.is_offloaded):
                continue
            if pointer := local.pointer(stream, name):
                by_url[pointer.url].append(pointer)
            elif local.status(stream, name):
                yield stream, name, Loss(name.offset, None, DAMAGED_POINTER)
    for url, pointers in by_url.items():
        objects = bucket_at(url).list()
        for pointer in pointers:
            stream, name = pointer.stream, pointer.name
            if not (flaw := flaw_of_object(objects.get(pointer.key), pointer.size)):
                yield stream, name, None
            elif local.status(stream, name):  # else it has expired meanwhile
                yield stream, name, Loss(name.offset, pointer.end, flaw)
