"""How long to wait before a broker, a plugin or a central daemon is tried again."""

import anyio

_FIRST_SECONDS = 0.1


class Retry:
    """Each wait is twice the one before, up to `longest` seconds. `stopping` cuts it short."""

    def __init__(self, stopping: anyio.Event, longest: float = 10) -> None:
        self._stopping = stopping
        self._longest = longest
        self._seconds = _FIRST_SECONDS

    def reset(self) -> None:
        self._seconds = _FIRST_SECONDS

    async def wait(self) -> None:
        with anyio.move_on_after(min(self._seconds, self._longest)):
            await self._stopping.wait()
        self._seconds = min(2 * self._seconds, self._longest)
