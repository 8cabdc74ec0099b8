"""Ends a command at once on Ctrl-C, with nothing left behind.

Python runs a signal's handler only between calls into C, and a chunk at `max` can take many seconds. So a
thread waits for the signal, undoes what is unfinished, and ends the process.
"""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator

_ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

delayed = threading.RLock()
"""While this is held, the process does not stop."""

_undoings: list[Callable[[], object]] = []
_watched_process = 0


@contextlib.contextmanager
def on_stop(undo: Callable[[], object]) -> Iterator[None]:
    """Has `undo` called, from another thread, if the process is stopped within the block."""
    _undoings.append(undo)
    try:
        yield
    finally:
        _undoings.remove(undo)


def stop_on_signals(parent: int | None = None) -> None:
    """A forked worker calls this again, with a descriptor that becomes readable when its parent has gone."""
    global _watched_process
    if _watched_process == os.getpid() or threading.current_thread() is not threading.main_thread():
        return
    _watched_process = os.getpid()
    _undoings.clear()
    signals, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender)
    for ending in _ENDINGS:
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, lambda *_: None)
    threading.Thread(target=_wait, args=(signals, parent), daemon=True).start()


def _wait(signals: int, parent: int | None) -> None:
    number = 0
    while number not in _ENDINGS:
        ready, _, _ = select.select([signals] if parent is None else [signals, parent], [], [])
        number = os.read(signals, 1)[0] if signals in ready else signal.SIGTERM
    with delayed:
        for undo in _undoings[::-1]:
            with contextlib.suppress(Exception):
                undo()
        _die_of(number)


def _die_of(number: int) -> None:
    """A shell leaves a loop only if the signal itself has ended the command."""
    import ctypes

    ctypes.CDLL(None).signal(number, None)  # Python lets only the main thread restore the default
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process ignores that
