"""Claims a store for one daemon, and keeps the small files that say what it is."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from streamd import files
from streamd.sdk import StreamdError
from streamd.store.layout import OWN_FOLDER, VERSION, check_version, senders_path, version_path

_MIN_SECRET_LENGTH = 16


def senders(store: Path) -> dict[str, str]:
    """By site, the id of the store whose copies are under that name. Only forwarding may change those."""
    return {path.name: path.read_text(errors="replace") for path in senders_path(store).glob("[!.]*")}


@contextlib.contextmanager
def claimed(store: Path) -> Iterator[None]:
    """The kernel lets go of the lock however the process ends."""
    check_version(store)
    files.make_private_folders(store)
    if not any(store.iterdir()):  # a folder with other things in it is not ours to close
        store.chmod(0o700)
    files.make_private_folders(store / OWN_FOLDER)
    with files.opened(store / OWN_FOLDER / "lock", os.O_RDWR | os.O_CREAT) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamdError(f"another daemon is using the store {store}") from None
        yield


def raise_version(store: Path, version: int = VERSION) -> None:
    """With the store claimed, and before anything is written that an earlier release would misread."""
    if (check_version(store) or 0) < version:
        with files.whole_file(version_path(store), overwrite=True, mode=0o600, sync=True) as file:
            file.write(b"%d\n" % version)


def kept_secret(path: Path) -> str:
    """The random text in `path`, which is made on first use."""
    if not path.exists():
        with files.whole_file(path, overwrite=False, mode=0o600, sync=True) as file:
            file.write(secrets.token_hex(24).encode() + b"\n")
    secret = path.read_bytes().decode(errors="replace").strip()
    if len(secret) < _MIN_SECRET_LENGTH:
        raise StreamdError(
            f"{path} must hold at least {_MIN_SECRET_LENGTH} characters; delete it to get a new one"
        )
    return secret
