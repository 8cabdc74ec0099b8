"""Processes that each work on a file at a time, within one limit of memory.

Threads would not do: for a small file, much of the time goes in Python.
"""

import contextlib
import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, Self

from streamd.archive.limits import COPIES, Limits
from streamd.cli import interruption
from streamd.cli.failures import Outcome, attempt
from streamd.sdk import Codec, Options, StreamdError

_FORKING = multiprocessing.get_context("fork")


class MemoryBudget:
    """Shared by the processes that are forked after it is made."""

    def __init__(self, size: int) -> None:
        self._free = _FORKING.RawValue("d", size)
        self._changed = _FORKING.Condition()
        self._held = 0

    def hold(self, size: int) -> None:
        """Give back what this process holds, and wait until it can have `size`."""
        if size == self._held:
            return
        with self._changed:
            self._free.value += self._held
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._free.value >= size)
            self._free.value -= size
        self._held = size


class _SharedLimits(Limits, frozen=True, kw_only=True):
    """One file may need all of the memory, and then waits until the others have given it back."""

    budget: MemoryBudget
    share: int

    def window(self, codec: Codec[Any], options: Options) -> int:
        model = self.admit(codec, options, options.segment_size)
        most = max(model, self.share)
        window = Limits(self.threads, most).window(codec, options)
        self.budget.hold(min(model * (1 + window // options.segment_size) + COPIES * window, most))
        return window


_work: Callable[[list[str], int], list[Outcome]]


def _begin(action: Callable[[str, Limits], object], limits: Limits, budget: MemoryBudget) -> None:
    def work(names: list[str], threads: int) -> list[Outcome]:
        share = limits.max_memory * threads // limits.cores
        own = _SharedLimits(threads, limits.max_memory, budget=budget, share=share)
        try:
            return [attempt(name, lambda name: action(name, own)) for name in names]
        finally:
            budget.hold(0)

    global _work
    _work = work
    parent = multiprocessing.parent_process()
    interruption.stop_on_signals(parent.sentinel if parent else None)


def _do(names: list[str], threads: int) -> list[Outcome]:
    return _work(names, threads)


def _end_workers() -> None:
    for worker in (workers := multiprocessing.active_children()):
        worker.terminate()
    for worker in workers:
        worker.join(1)


class Workers:
    def __init__(self, action: Callable[[str, Limits], object], limits: Limits, count: int) -> None:
        self._count = count
        self._pool = futures.ProcessPoolExecutor(
            count, _FORKING, _begin, (action, limits, MemoryBudget(limits.max_memory))
        )
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self._pool)
        self._stack.enter_context(interruption.on_stop(_end_workers))
        self._pool.submit(int)  # forks them, before a progress bar starts its thread
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            _end_workers()
        self._stack.close()

    def outcomes(self, jobs: Iterable[tuple[list[str], int]]) -> Iterator[Outcome]:
        """Each job is some names and a number of threads."""
        waiting, running = iter(jobs), set[futures.Future[list[Outcome]]]()
        try:
            while True:
                room = 4 * self._count - len(running)
                running |= {self._pool.submit(_do, *job) for job in itertools.islice(waiting, room)}
                if not running:
                    return
                done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                for future in done:
                    yield from future.result()
        except futures.BrokenExecutor as error:
            with interruption.delayed:  # on Ctrl-C, the process ends here
                raise StreamdError("a worker was killed, perhaps for lack of memory") from error
