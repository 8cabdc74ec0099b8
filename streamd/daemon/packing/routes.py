"""How each stream is compressed. A route's reference and model are used once the store has its own copies."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import anyio
import msgspec

from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.daemon.config import Config, Route
from streamd.daemon.monitoring.health import Health, log
from streamd.sdk import StreamdError
from streamd.store import layout

UNUSABLE = "reference or model cannot be used"

_RETRY_SECONDS = 60


class Routes:
    """`on_ready` is called when streams that were waiting can be packed."""

    def __init__(self, config: Config, health: Health) -> None:
        self.on_ready: Callable[[], object] = lambda: None
        self._health = health
        self._kept: dict[str, Settings] = {}
        self._failed: set[str] = set()
        self._round = anyio.CancelScope()
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        """A file may have changed, so each is looked at again. Its earlier copy serves meanwhile."""
        self._config = config
        self._attached = [route for route in config.route if route.reference or route.model]
        self._awaited = [route for route in self._attached if repr(route) not in self._kept]
        for match in self._failed - {route.match for route in self._attached}:
            self._health.clear(UNUSABLE, match)
        self._round.cancel()

    def is_preparing(self, stream: str) -> bool:
        return bool(self._awaited) and self._config.route_for(stream) in self._awaited

    def settings_for(self, stream: str) -> Settings:
        if (route := self._config.route_for(stream)) is None:
            return Settings()
        return self._kept.get(repr(route)) or Settings(route.codec, route.level, route.options)

    async def run(self) -> None:
        while True:
            with anyio.CancelScope() as self._round:
                left = self._attached
                while left := [route for route in left if not await self._prepare(route)]:
                    await anyio.sleep(_RETRY_SECONDS)
                await anyio.sleep_forever()

    async def _prepare(self, route: Route) -> bool:
        try:
            self._kept[repr(route)] = await _kept_by_child(route, layout.attachments_path(self._config.store))
        except (StreamdError, OSError) as error:
            self._failed.add(route.match)
            self._health.warn(UNUSABLE, route.match, error)
            return False
        else:
            self._health.clear(UNUSABLE, route.match)
            log.info("route ready", match=route.match)
            return True
        finally:
            self._awaited = [other for other in self._awaited if other != route]
            self.on_ready()


async def _kept_by_child(route: Route, copies: Path) -> Settings:
    """Indexing can take minutes and gigabytes. A process holds no GIL of ours, and can be killed."""
    for left_over in copies.glob(".new-*"):  # by a child that was killed
        await anyio.to_thread.run_sync(shutil.rmtree, left_over, True)
    task = [copies, route.codec, route.level, route.options, route.reference, route.model]
    command = [sys.executable, "-P", "-m", "streamd.daemon.packing.prepare_route"]
    given = msgspec.json.encode(task, enc_hook=str)
    child = await anyio.run_process(command, input=given, check=False, start_new_session=True)
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StreamdError(last_words or f"indexing ended with the status {child.returncode}")
    codec, *paths = msgspec.json.decode(child.stdout.splitlines()[-1])
    kept = Attachments(*(path and Path(path) for path in paths))
    return await anyio.to_thread.run_sync(Settings, codec, route.level, route.options, kept)
