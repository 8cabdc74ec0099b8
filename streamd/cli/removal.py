"""`--rm`: deletes an input whose content is safe elsewhere, unless more may still be written to it."""

import os

from streamd import open_writers
from streamd.cli.failures import warn
from streamd.cli.streams import Input
from streamd.sdk import StreamdError


def refuse_if_written(source: Input) -> None:
    if source.is_file and open_writers.has_known_writer(source.descriptor):
        raise StreamdError(f"{source.path} is open for writing in another program, and is kept")


def may_delete(source: Input) -> bool:
    """Warns of a file that must stay, and raises if its copy may already be out of date."""
    if source.path is None or not source.is_file:
        return False
    if source.path.is_symlink():
        warn(f"{source.path} is kept: it is a symbolic link")
        return False
    refuse_if_written(source)
    if _state(source.path.lstat()) != _state(source.status):
        raise StreamdError(f"{source.path} changed while it was read, and is kept")
    if open_writers.hides_writers(source.descriptor):
        warn(f"{source.path} is kept: only its owner, or root with CAP_LEASE, can see who writes to it")
        return False
    return True


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
