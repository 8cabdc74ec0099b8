"""Watches a tree of folders by polling, which works on every file system."""

import math
import os
import time
from dataclasses import dataclass, field

import anyio

from streamd.daemon.config import Watch
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor
from streamd.daemon.journal.stream_table import WrongKindError
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.daemon.sources.folders.folder_feed import FolderFeed
from streamd.daemon.sources.folders.listing import Folder, Listing, Parts, Tree
from streamd.daemon.sources.folders.moves import Move, Moves
from streamd.store.journal_file import MOVES
from streamd.store.names import is_under

UNREADABLE = "folder cannot be read"

_CPU_SHARE = 0.004
_LAST_SETTLE_SECONDS = 1


@dataclass
class _Scan:
    started: float = field(default_factory=time.monotonic)
    listings: dict[Parts, Listing] = field(default_factory=dict)
    ended: dict[Parts, Parts] = field(default_factory=dict)
    failures: dict[Parts, str] = field(default_factory=dict)
    cpu_seconds: float = 0


class Watcher(Source):
    def __init__(self, inlet: Inlet, watch: Watch) -> None:
        super().__init__(inlet)
        watch.check_folder()
        self._watch = watch
        self._tree = Tree(watch)
        self._feeds: dict[Parts, FolderFeed] = {}
        self._moves = Moves(self._tree)
        self._moved: dict[Parts, dict[bytes, Move]] = {}
        self._ended: dict[Parts, Parts] = {}
        self._failures: set[Parts] = set()
        self._finishing: set[Parts] = set()

    async def run(self) -> None:
        log.info("watching", folder=str(self._watch.path), streams=self._watch.prefix)
        while not self.stopping.is_set():
            cost = await self._look()
            # A large tree is scanned less often, so that an idle daemon stays idle.
            with anyio.move_on_after(max(self._watch.poll, cost / _CPU_SHARE)):
                await self.stopping.wait()
        if self.inlet.is_stopping:
            await self._last_look()
            return
        for feed in self._feeds.values():
            await self.inlet.packer.set_feed(feed.stream, None)
        self._report({})

    async def _last_look(self) -> None:
        """Give the newest files a moment to show that they have settled."""
        async with self.inlet.packer.between_turns:
            await self._look()
            settle = min(self._watch.settle, _LAST_SETTLE_SECONDS)
            for feed in self._feeds.values():
                feed.settle, feed.is_frozen = settle, True
        if any(feed.waiting_since is not None or feed.recheck_at < math.inf for feed in self._feeds.values()):
            await anyio.sleep(settle)

    async def _look(self) -> float:
        """A folder that is being packed is passed over, as a turn looks for itself."""
        scan = await anyio.to_thread.run_sync(self._scan, abandon_on_cancel=True)
        await self._follow_moves(scan)
        for parts, listing in scan.listings.items():
            if parts not in self._feeds and (listing or self._has_stream(parts)):
                try:
                    await self._add_feed(parts)
                except WrongKindError as error:
                    scan.failures[parts] = str(error)
        for run in [scan.ended[sign] for sign in scan.ended.keys() - self._ended.keys()]:
            self._finishing |= {parts for parts in self._feeds if parts[: len(run)] == run}
        self._ended = scan.ended
        for parts, feed in self._feeds.items():
            if any(parts[: len(failed)] == failed for failed in scan.failures):
                continue
            if feed.is_busy:
                continue
            if feed.observe(scan.listings.get(parts, {}), scan.started):
                self.inlet.packer.notify(feed.stream)
            if parts in self._moved:
                feed.note_moves(self._moved.pop(parts))
                self._finishing.add(parts)  # readers find the new paths only once they are archived
            if parts in self._finishing:
                self._finishing.remove(parts)
                self.inlet.journal.on_end(feed.stream)
        self._report(scan.failures)
        return scan.cpu_seconds

    async def _follow_moves(self, scan: _Scan) -> None:
        inlet = self.inlet
        if not (arrivals := self._moves.arrivals(scan.listings)):
            return
        streams = [stream for stream in inlet.journal.watched if is_under(stream.name, self._watch.prefix)]
        found = await anyio.to_thread.run_sync(
            self._moves.find, inlet.config, streams, arrivals, abandon_on_cancel=True
        )
        for home, moves in found.items():
            if home not in self._feeds:
                await self._add_feed(home)
            stream = self._feeds[home].stream
            for name, move in moves.items():
                feed, other = self._feeds.get(move.to.parts), inlet.journal.find(move.to.stream_name)
                is_taken = other is not None and other is not stream and name in other.files
                is_too_late = move.found and (is_taken or (feed and feed.is_busy))
                taken = Move(Folder(self._tree, home), None) if is_too_late else move
                if name in stream.files and self._moves.apply(name, stream.files[name], taken):
                    self._moved.setdefault(home, {})[name] = taken
            known = set((inlet.journal.cursor(MOVES + stream.name) or b"").decode().splitlines())
            if new := {move.to.stream_name for move in moves.values() if move.found} - known:
                await inlet.journal.save_cursor(
                    Cursor(MOVES + stream.name, "\n".join(sorted(known | new)).encode())
                )

    def _has_stream(self, parts: Parts) -> bool:
        stream = self.inlet.journal.find(Folder(self._tree, parts).stream_name)
        return stream is not None and stream.watched

    async def _add_feed(self, parts: Parts) -> None:
        inlet, folder = self.inlet, Folder(self._tree, parts)
        stream = inlet.journal.stream(folder.stream_name, watched=True)
        feed = self._feeds[parts] = FolderFeed(inlet.config.store, stream, folder, inlet.health)
        await inlet.packer.set_feed(stream, feed)

    def _scan(self) -> _Scan:
        scan, cpu = _Scan(), time.thread_time()
        folders: list[Parts] = [()]
        while folders:
            parts = folders.pop()
            folder, feed = Folder(self._tree, parts), self._feeds.get(parts)
            try:
                with folder.open() as opened:
                    contents = folder.contents(opened, feed.stream.files if feed else ())
                    is_store = os.path.samestat(os.fstat(opened), self.inlet.config.store.stat())
            except OSError as error:
                if not (parts and isinstance(error, FileNotFoundError | NotADirectoryError)):
                    scan.failures[parts] = error.strerror or str(error)
                continue
            if not is_store:
                scan.listings[parts] = contents.files
                scan.ended |= {(*parts, name): run for name, run in contents.ended.items()}
                folders += [(*parts, name) for name in contents.folders]
        scan.cpu_seconds = time.thread_time() - cpu
        return scan

    def _report(self, failures: dict[Parts, str]) -> None:
        for parts in self._failures | failures.keys():
            path = Folder(self._tree, parts).shown()
            if parts in failures:
                self.inlet.health.report(UNREADABLE, path, failures[parts])
            else:
                self.inlet.health.clear(UNREADABLE, path)
        self._failures = set(failures)
