"""Repeats a look at the whole store, the less often the more it costs."""

import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import anyio

T = TypeVar("T")

_MIN_INTERVAL = 1
_MAX_INTERVAL = 300
_CPU_SHARE = 0.002


class Round(NamedTuple, Generic[T]):
    result: T
    pause: float


async def run_round(look: Callable[[], T]) -> Round[T]:
    def timed() -> Round[T]:
        started, result = time.thread_time(), look()
        return Round(
            result, min(max(_MIN_INTERVAL, (time.thread_time() - started) / _CPU_SHARE), _MAX_INTERVAL)
        )

    return await anyio.to_thread.run_sync(timed)
