"""The commands' inputs and outputs: files, or the standard streams."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

from streamd import files
from streamd.cli import interruption
from streamd.sdk import StreamdError

STANDARD = "-"
SUFFIX = ".smd"


class Input:
    """An open input, whose reading moves a progress bar."""

    def __init__(self, name: str, descriptor: int, advance: Callable[[int], object]) -> None:
        self.path = None if name == STANDARD else Path(name)
        self.label = str(self.path or "standard input")
        self.descriptor = descriptor
        self.status = os.fstat(descriptor)
        self.taken = 0
        """How much has been read."""
        self._advance = advance

    @property
    def is_file(self) -> bool:
        return self.path is not None and stat.S_ISREG(self.status.st_mode)

    def read(self, size: int) -> bytes:
        data = os.read(self.descriptor, size)
        self.taken += len(data)
        self._advance(len(data))
        return data


@contextlib.contextmanager
def open_input(name: str, *, progress: bool = True) -> Iterator[Input]:
    with contextlib.ExitStack() as stack:
        descriptor = (
            0 if name == STANDARD else stack.enter_context(Path(name).open("rb", buffering=0)).fileno()
        )
        advance = stack.enter_context(progress_bar(os.fstat(descriptor).st_size if progress else 0))
        yield Input(name, descriptor, advance)


@contextlib.contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int], object]]:
    """It is shown only on a terminal, and for more than a moment's work."""
    if total <= 4 << 20 or not os.isatty(2):
        yield lambda _: None
        return
    from rich import console, progress

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    bar = progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    with interruption.on_stop(bar.stop), bar:
        task = bar.add_task("", total=total)
        yield lambda size: bar.advance(task, size)


def standard_output() -> BinaryIO:
    """Not `sys.stdout.buffer`: under PYTHONUNBUFFERED that is a raw file, whose writes can be short."""
    sys.stdout = sys.stderr  # what a plugin prints must not land in the data
    return os.fdopen(1, "wb", closefd=False)


def _is_standard_output(path: Path) -> bool:
    """Such as /dev/stdout, which is a link that must not be replaced."""
    return path == Path(STANDARD) or (
        path.is_symlink() and path.exists() and os.path.samestat(path.stat(), os.fstat(1))
    )


def _is_special(path: Path) -> bool:
    """A device or a pipe, which cannot be replaced."""
    return path.exists() and not path.is_file()


def is_temporary(name: str) -> bool:
    """Whether an output has that name until it is complete."""
    return name.startswith(".streamd-") and name.endswith(".tmp")


def _discard(folder: Path, unfinished: os.stat_result) -> None:
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):  # another worker's
            if is_temporary(entry.name) and os.path.samestat(entry.stat(), unfinished):
                Path(entry).unlink()


class Outputs:
    """Where one run of a command writes. It never writes over its own inputs or outputs."""

    def __init__(
        self, inputs: list[str | Path | None], output: Path | None, stdout: bool, force: bool
    ) -> None:
        if output is not None and stdout:
            raise click.UsageError("-o and -c exclude each other")
        self.force = force
        self._stdout = stdout or (output is not None and _is_standard_output(output))
        self.path = None if self._stdout else output
        """The file that the user has named, if any."""
        self._taken = {os.path.realpath(name) for name in inputs if name and name != STANDARD}

    def path_for(self, source: Input, derive: Callable[[Path], Path]) -> Path | None:
        """The file to write for `source`, or None for standard output."""
        if self._stdout:
            return None
        return self.path or (derive(source.path) if source.path else None)

    def check(self, path: Path | None) -> None:
        """Refuse what `open` would, before a long job."""
        if path is not None and not _is_special(path):
            if os.path.realpath(path) in self._taken:
                raise StreamdError(f"{path} is also an input or another output of this command")
            if not self.force:
                files.refuse_existing(path)

    @contextlib.contextmanager
    def open(
        self, path: Path | None, like: Input | int, *, in_place: bool = False, sync: bool = False
    ) -> Iterator[BinaryIO]:
        """Open an output, which takes the permissions and times of `like`, or the permissions that it is."""
        if path is None:
            with standard_output() as file:
                yield file
            return
        if _is_special(path):
            with path.open("wb") as file:
                yield file
            return
        self.check(path)
        self._taken.add(os.path.realpath(path))
        mode = like if isinstance(like, int) else like.status.st_mode & 0o777 if like.is_file else 0o666
        if in_place:
            if self.force:
                path.unlink(missing_ok=True)
            with files.create(path, mode) as file:
                yield file
            return
        with contextlib.ExitStack() as until_named, contextlib.ExitStack() as stack:
            with interruption.delayed:
                file = stack.enter_context(files.whole_file(path, overwrite=self.force, mode=mode, sync=sync))
                unfinished = os.fstat(file.fileno())
                until_named.enter_context(interruption.on_stop(lambda: _discard(path.parent, unfinished)))
            yield file
            if isinstance(like, Input) and like.is_file:
                file.flush()
                os.utime(file.fileno(), ns=(like.status.st_atime_ns, like.status.st_mtime_ns))
