"""Runs the steps of coding as soon as their inputs are ready."""

import contextlib
import itertools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
Gate = Callable[[], contextlib.AbstractContextManager[object]]


class _Task(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    needs: list[Future[Any]]
    result: Future[Any]

    def perform(self, gate: Gate) -> None:
        try:
            for need in self.needs:
                need.result()
            args = [arg.result() if isinstance(arg, Future) else arg for arg in self.args]
            with gate():
                value = self.function(*args)
        except (Exception, SystemExit) as error:  # a pool would swallow it, and the caller wait for ever
            self.result.set_exception(error)
        else:
            self.result.set_result(value)


class Tasks:
    """A dataflow scheduler. With one thread, every task runs at once in the caller's.

    Only one thread at a time may call `run` with the same `on`. Each task runs within `gate`, by which
    several schedulers can share some cores.
    """

    def __init__(self, threads: int = 1, gate: Gate = contextlib.nullcontext) -> None:
        self._gate = gate
        self._pool = ThreadPoolExecutor(threads, "streamd") if threads > 1 else None
        self._latest: WeakKeyDictionary[object, Future[Any]] = WeakKeyDictionary()

    def run(self, function: Callable[..., T], *args: Any, on: object = None) -> Future[T]:
        """Call `function` once the futures among `args` are done, with their results in their place.

        Tasks `on` the same object run one at a time, in the order given. A task fails with the error
        of any task that it waits for.
        """
        result: Future[T] = Future()
        needs = [arg for arg in args if isinstance(arg, Future)]
        if on is not None:
            if on in self._latest:
                needs.append(self._latest[on])
            self._latest[on] = result
        task = _Task(function, args, needs, result)
        # A future keeps its callbacks. So that it keeps no later task's data, each lets go of the task.
        claims = [task] * (len(needs) + 1)
        arrivals = itertools.count()

        def arrive(_: object, last: int = len(needs)) -> None:
            claimed = claims.pop()
            if next(arrivals) == last:
                self._start(claimed)

        for need in needs:
            need.add_done_callback(arrive)
        arrive(None)
        return result

    def _start(self, task: _Task) -> None:
        if self._pool is None:
            task.perform(self._gate)
            return
        with contextlib.suppress(RuntimeError):  # closed meanwhile
            self._pool.submit(task.perform, self._gate)

    def close(self) -> None:
        """Wait for the running tasks and drop the rest."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
