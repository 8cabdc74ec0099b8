"""Writes files so that they are whole or absent."""

import contextlib
import errno
import os
import re
import secrets
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from streamd.sdk import StreamdError


def sync_folder(folder: Path) -> None:
    """Make the folder's entries survive a power cut."""
    with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
        os.fsync(descriptor)


def make_private_folders(folder: Path) -> None:
    """Create a folder and its parents for this user alone, so that they survive a power cut."""
    if not folder.is_dir():
        make_private_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)  # another thread may have been quicker
        sync_folder(folder.parent)


@contextlib.contextmanager
def opened(path: Path | bytes, flags: int, mode: int = 0o600, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, mode, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def regular_file(folder: int | None, name: bytes) -> Iterator[int]:
    """Open a file for reading, unless it is a link, a pipe or a device. None is a folder that is gone."""
    if folder is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, folder=folder) as descriptor:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        yield descriptor


@contextlib.contextmanager
def folder_below(root: Path, parts: Sequence[bytes], *, create: bool = False) -> Iterator[int]:
    """Open a folder under `root` without passing through a symbolic link. New folders are private."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, 0o700, dir_fd=descriptor)
            parent = descriptor
            descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def natural_order(name: bytes) -> list[bytes | int]:
    """A key that puts batch 2 before batch 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(rb"(\d+)", name))]


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise StreamdError(f"{path} already exists; use -f to overwrite it")


def create(path: Path, mode: int = 0o666) -> BinaryIO:
    """Open a new file, with no more permissions than `mode` from the start."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")


@contextlib.contextmanager
def whole_file(path: Path, *, overwrite: bool, mode: int = 0o666, sync: bool = False) -> Iterator[BinaryIO]:
    """Write under a temporary name, which becomes `path` only if the block succeeds."""
    if not overwrite:
        refuse_existing(path)
    temporary = path.parent / f".streamd-{secrets.token_hex(8)}.tmp"
    try:
        file = create(temporary, mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    try:
        with file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if not overwrite:
            refuse_existing(path)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if sync:
        sync_folder(path.parent)
