"""Watches a tree of folders by polling, which works on every file system."""

import math
import os
import time
from dataclasses import dataclass, field

import anyio

from streamd.daemon.config import Watch
from streamd.daemon.folders.folder_feed import FolderFeed
from streamd.daemon.folders.listing import Listing, Parts, Tree
from streamd.daemon.health import log
from streamd.daemon.journal import WrongKindError
from streamd.daemon.sources import Context, Source
from streamd.store.layout import OWN_FOLDER
from streamd.store.names import escape

UNREADABLE = "folder cannot be read"

_CPU_SHARE = 0.004
_LAST_SETTLE_SECONDS = 1


@dataclass
class _Scan:
    started: float = field(default_factory=time.monotonic)
    listings: dict[Parts, Listing] = field(default_factory=dict)
    summaries: set[Parts] = field(default_factory=set)
    failures: dict[Parts, str] = field(default_factory=dict)
    cpu_seconds: float = 0


class Watcher(Source):
    def __init__(self, context: Context, watch: Watch) -> None:
        super().__init__(context)
        watch.check_folder()
        self._watch = watch
        self._tree = Tree(watch)
        self._feeds: dict[Parts, FolderFeed] = {}
        self._summaries: set[Parts] = set()
        self._failures: set[Parts] = set()
        self._finishing: set[Parts] = set()

    async def run(self) -> None:
        log.info("watching", folder=str(self._watch.path), streams=self._watch.prefix)
        while not self.stopping.is_set():
            cost = await self._look()
            # A large tree is scanned less often, so that an idle daemon stays idle.
            with anyio.move_on_after(max(self._watch.poll, cost / _CPU_SHARE)):
                await self.stopping.wait()
        if self.context.is_stopping:
            await self._last_look()
            return
        for feed in self._feeds.values():
            await self.context.packer.set_feed(feed.stream, None)
        self._report({})

    async def _last_look(self) -> None:
        """Give the newest files a moment to show that they have settled."""
        async with self.context.packer.between_turns:
            await self._look()
            settle = min(self._watch.settle, _LAST_SETTLE_SECONDS)
            for feed in self._feeds.values():
                feed.settle, feed.is_frozen = settle, True
        if any(feed.waiting_since is not None or feed.recheck_at < math.inf for feed in self._feeds.values()):
            await anyio.sleep(settle)

    async def _look(self) -> float:
        """A folder that is being packed is passed over, as a turn looks for itself."""
        scan = await anyio.to_thread.run_sync(self._scan, abandon_on_cancel=True)
        for parts, listing in scan.listings.items():
            if parts not in self._feeds and (listing or self._has_stream(parts)):
                try:
                    await self._add_feed(parts)
                except WrongKindError as error:
                    scan.failures[parts] = str(error)
        for summary in scan.summaries - self._summaries:
            self._finishing |= {parts for parts in self._feeds if parts[: len(summary) - 1] == summary[:-1]}
        self._summaries = scan.summaries
        for parts, feed in self._feeds.items():
            if any(parts[: len(failed)] == failed for failed in scan.failures):
                continue
            if feed.is_busy:
                continue
            if feed.observe(scan.listings.get(parts, {}), scan.started):
                self.context.packer.notify(feed.stream)
            if parts in self._finishing:
                self._finishing.remove(parts)
                self.context.packer.finish(feed.stream)
        self._report(scan.failures)
        return scan.cpu_seconds

    def _name(self, parts: Parts) -> str:
        return escape(os.fsdecode(self._tree.path_in_archive(parts)))

    def _has_stream(self, parts: Parts) -> bool:
        stream = self.context.journal.find(self._name(parts))
        return stream is not None and stream.watched

    async def _add_feed(self, parts: Parts) -> None:
        context = self.context
        stream = context.journal.stream(self._name(parts), watched=True)
        feed = self._feeds[parts] = FolderFeed(
            context.config.store, stream, self._tree, parts, context.health
        )
        await context.packer.set_feed(stream, feed)

    def _scan(self) -> _Scan:
        scan, cpu = _Scan(), time.thread_time()
        folders: list[Parts] = [()]
        while folders:
            parts = folders.pop()
            feed = self._feeds.get(parts)
            try:
                with self._tree.open(parts) as folder:
                    contents = self._tree.contents(folder, parts, feed.stream.files if feed else ())
                    is_store = os.path.samestat(os.fstat(folder), self.context.config.store.stat())
            except OSError as error:
                if not (parts and isinstance(error, FileNotFoundError | NotADirectoryError)):
                    scan.failures[parts] = error.strerror or str(error)
                continue
            if not is_store:
                scan.listings[parts] = contents.files
                scan.summaries |= {(*parts, name) for name in contents.summaries}
                folders += [(*parts, name) for name in contents.folders if name != OWN_FOLDER.encode()]
        scan.cpu_seconds = time.thread_time() - cpu
        return scan

    def _report(self, failures: dict[Parts, str]) -> None:
        for parts in self._failures | failures.keys():
            path = str(self._watch.path.joinpath(*map(os.fsdecode, parts)))
            if parts in failures:
                self.context.health.report(UNREADABLE, path, failures[parts])
            else:
                self.context.health.clear(UNREADABLE, path)
        self._failures = set(failures)
