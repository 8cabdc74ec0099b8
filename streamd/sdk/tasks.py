"""Runs the steps of coding as soon as their inputs are ready."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")


class Tasks:
    """A dataflow scheduler. With one thread, every task runs at once in the caller's.

    Only one thread at a time may call `run`.
    """

    def __init__(self, threads: int = 1) -> None:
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
        inputs = list(args)
        waiting = threading.Semaphore(len(needs))

        def call() -> None:
            try:
                for need in needs:
                    need.result()
                result.set_result(function(*(x.result() if isinstance(x, Future) else x for x in inputs)))
            except Exception as error:
                result.set_exception(error)
            finally:
                # Futures keep their callbacks, and through them would keep every earlier chunk.
                needs.clear()
                inputs.clear()

        def count_down(_: object) -> None:
            if not waiting.acquire(blocking=False):
                self._start(call, result)

        for need in needs:
            need.add_done_callback(count_down)
        count_down(None)
        return result

    def _start(self, call: Callable[[], None], result: Future[Any]) -> None:
        if self._pool is None:
            call()
            return
        try:
            self._pool.submit(call)
        except RuntimeError:  # closed meanwhile
            result.set_exception(CancelledError())

    def close(self) -> None:
        """Wait for the running tasks and drop the rest."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
