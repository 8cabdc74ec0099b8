"""Watches a tree of folders, and tells each folder's feed what has changed in it."""

import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable

import anyio

from streamd.daemon.config import Watch
from streamd.daemon.journal.file_states import Signature
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor
from streamd.daemon.journal.stream import Stream
from streamd.daemon.journal.stream_table import WrongKindError
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.daemon.sources.folders import owners
from streamd.daemon.sources.folders.allowance import HeldFile, raise_descriptor_limit
from streamd.daemon.sources.folders.folder import Folder, Listing, Parts, Tree
from streamd.daemon.sources.folders.folder_feed import FolderFeed
from streamd.daemon.sources.folders.moves import Move, Moves
from streamd.daemon.sources.folders.scanner import News, Scanner
from streamd.daemon.sources.folders.skipped import Skipped
from streamd.store.journal_file import MOVES, VANISHED
from streamd.store.names import is_under

UNREADABLE = "folder cannot be read"

_POLL_SHARE = 0.002  # of a core, for each of the two polls, so that an idle daemon stays idle
_NOTICE_SHARE = 0.1
_GATHER_SECONDS = 0.02
_MAX_GATHER_SECONDS = 1
_COUNT_SECONDS = 10
_LAST_SETTLE_SECONDS = 1


class Watcher(Source):
    def __init__(self, inlet: Inlet, watch: Watch) -> None:
        super().__init__(inlet)
        watch.check_folder()
        self._watch = watch
        self._tree = Tree(watch, inlet.journal.erased_files)
        self._feeds: dict[Folder, FolderFeed] = {}
        self._unseen: dict[Folder, dict[bytes, list[HeldFile]]] = defaultdict(dict)
        """What a feed has yet to look at. It cannot while it is being packed."""
        self._arrived: list[Signature] = []
        self._moved: dict[Folder, dict[bytes, Move]] = defaultdict(dict)
        self._ending: set[Folder] = set()
        self._uncounted: set[Parts] = set()
        self._count_at = 0.0
        self._refused: dict[Parts, str] = {}
        self._reported: set[Parts] = set()

    async def run(self) -> None:
        log.info("watching", folder=str(self._watch.path), streams=self._watch.prefix)
        raise_descriptor_limit()
        self._scanner, self._skipped = (
            Scanner(self._tree, self.inlet.config.store),
            Skipped(self.inlet, self._tree),
        )
        self._moves = Moves(self._tree, self._scanner.known)
        with contextlib.closing(self._scanner) as scanner:
            owners.keep_stored(self._tree, self._streams())
            for folder, stream in owners.folders_of(self._tree, self._streams()):
                if stream.unstored:  # its folder may be gone
                    self._unseen[folder] = {}
            polls = {scanner.scan_all: 0.0, scanner.scan_folders: 0.0}
            while not self.stopping.is_set():
                poll = min(polls, key=polls.__getitem__)
                if polls[poll] <= time.monotonic():
                    cost = await self._look(poll)
                    polls[poll] = time.monotonic() + max(self._watch.poll, cost / _POLL_SHARE)
                else:
                    started = time.monotonic()
                    await self._look(scanner.read_notices)
                    pause = (time.monotonic() - started) / _NOTICE_SHARE
                    await anyio.sleep(min(max(pause, _GATHER_SECONDS), _MAX_GATHER_SECONDS))
                await self._wait(min(*polls.values(), self._count_at if self._uncounted else math.inf))
            await (self._last_look() if self.inlet.is_stopping else self._withdraw())

    async def _wait(self, until: float) -> None:
        """Or until there is a notice, or the source stops."""
        with anyio.move_on_after(_GATHER_SECONDS if self._unseen else until - time.monotonic()):
            async with anyio.create_task_group() as waits:

                async def await_notice(descriptor: int) -> None:
                    await anyio.wait_readable(descriptor)
                    waits.cancel_scope.cancel()

                if self._scanner.notices:
                    waits.start_soon(await_notice, self._scanner.notices.fileno())
                await self.stopping.wait()
                waits.cancel_scope.cancel()

    async def _last_look(self) -> None:
        """Give the newest files a moment to show that they have settled."""
        self._count_at = 0
        await self._look(self._scanner.scan_all, waits=True)
        settle = min(self._watch.settle, _LAST_SETTLE_SECONDS)
        for feed in self._feeds.values():
            feed.hurry(settle)
        if any(feed.changes.pending for feed in self._feeds.values()):
            await anyio.sleep(settle)

    async def _withdraw(self) -> None:
        for feed in self._feeds.values():
            async with feed.stream.lock:
                feed.stream.feed = None
            self.inlet.journal.on_waiting(feed.stream)
        self._scanner.failures.clear()
        self._refused.clear()
        self._report()
        self._skipped.withdraw()

    async def _look(self, scan: Callable[[], None], waits: bool = False) -> float:
        """Returns the CPU time of the scan."""

        def timed() -> tuple[News, float]:
            started = time.thread_time()
            scan()
            return self._scanner.take_news(), time.thread_time() - started

        news, cost = await anyio.to_thread.run_sync(timed, abandon_on_cancel=True)
        known = self._scanner.known
        if arrivals := self._arrivals(news):
            owners.keep_renamed(self._tree, self._streams(), known, arrivals)
        for parts, names in news.changed.items():
            for name, held in names.items():
                self._unseen[Folder(self._tree, parts).owner_of(name)].setdefault(name, []).extend(held)
        for path in news.escaped:
            folder, name, cause = (
                Folder(self._tree, path[:-1]),
                path[-1],
                "it left within moments of its making",
            )
            self.inlet.health.lose(
                VANISHED, os.fsdecode(folder.path_of(name)), cause, file=folder.shown(name)
            )
        self._uncounted |= news.changed.keys()
        self._reconsider_lost_moves(news)
        self._arrived += [known[parts].files[name] for (name, _), parts in self._arrivals(news).items()]
        await self._follow_moves(news)
        self._add_feeds()
        for folder, feed in self._feeds.items() if news.ended_runs or news.new_modes else ():
            if any(folder.parts[: len(top)] == top for top in news.ended_runs):
                self._ending.add(folder)
                feed.has_run_ended = True
            if any(folder.parts[: len(top)] == top for top in news.ended_runs + news.new_modes):
                self._unseen.setdefault(folder, {})
        await self._tell_feeds(waits)
        await self._count_skipped()
        self._report()
        return cost

    def _arrivals(self, news: News) -> dict[tuple[bytes, int], Parts]:
        return {key: parts for key, parts in news.arrived.items() if self._is_there(parts, key[0])}

    def _is_there(self, parts: Parts, name: bytes) -> bool:
        return parts in self._scanner.known and name in self._scanner.known[parts].files

    def _add_feeds(self) -> None:
        for folder in self._unseen.keys() - self._feeds.keys():
            stream = self.inlet.journal.find(folder.stream_name)
            names = [
                name for name, held in self._unseen[folder].items() if held or self._is_new(folder, name)
            ]
            if names or (stream and stream.watched):
                self._add_feed(folder)
            if folder not in self._feeds:
                del self._unseen[folder]

    def _is_new(self, folder: Folder, name: bytes) -> bool:
        if not (self._is_there(folder.parts, name) and folder.includes(name)):
            return False
        return not folder.passes_over(name, self._scanner.known[folder.parts].files[name])

    def _add_feed(self, folder: Folder) -> None:
        inlet = self.inlet
        try:
            stream = inlet.journal.stream(folder.stream_name, watched=True)
        except WrongKindError as error:
            self._refused[folder.parts] = str(error)
            return
        self._feeds[folder] = FolderFeed(inlet.config.store, stream, folder, inlet.health)
        # All of a sample's files are news when its first is, and a folder may have thousands of samples.
        known = self._scanner.known.get(folder.parts) if folder.sample is None else None
        self._unseen[folder] = {name: [] for name in (known.files if known else ())} | self._unseen[folder]

    async def _tell_feeds(self, waits: bool) -> None:
        journal, due = self.inlet.journal, list[tuple[Folder, FolderFeed, dict[bytes, list[HeldFile]]]]()

        def look() -> None:
            for folder, feed, names in due:
                try:
                    feed.look(names, self._arrived)
                except OSError as error:
                    self._scanner.fail(folder.parts, error)

        async with contextlib.AsyncExitStack() as locks:
            for folder in list(self._unseen):
                feed = self._feeds[folder]
                if waits or not feed.stream.lock.locked():
                    await locks.enter_async_context(feed.stream.lock)
                    feed.note_moves(self._moved.pop(folder, {}))
                    due.append((folder, feed, self._unseen.pop(folder)))
            if due:
                await anyio.to_thread.run_sync(look)
            for folder, feed, _ in due:
                feed.stream.feed = feed
                journal.note_unstored(feed.stream)
                (journal.on_end if folder in self._ending else journal.on_waiting)(feed.stream)
                self._ending.discard(folder)
        if not self._unseen:
            self._arrived = []

    async def _count_skipped(self) -> None:
        if time.monotonic() < self._count_at or not (self._uncounted or not self._count_at):
            return
        taken: dict[Parts, Listing] = {parts: {} for parts in self._uncounted}
        for folder, feed in self._feeds.items():
            if folder.parts in taken:
                taken[folder.parts] |= feed.changes.listing
        for parts, listing in taken.items():
            self._skipped.count(Folder(self._tree, parts), self._scanner.known.get(parts), listing)
            await anyio.lowlevel.checkpoint()
        self._uncounted = set()
        self._count_at = time.monotonic() + min(_COUNT_SECONDS, 10 * self._watch.poll)
        self._skipped.publish(has_matched=bool(self._streams()))

    def _streams(self) -> list[Stream]:
        return [stream for stream in self.inlet.journal.watched if is_under(stream.name, self._watch.prefix)]

    def _reconsider_lost_moves(self, news: News) -> None:
        """A moved file whose archive is lost is no longer passed over where it is."""
        for feed in self._feeds.values():
            if feed.has_lost_moved_files:
                feed.has_lost_moved_files = False
                for name, state in feed.stream.files.items():
                    place = self._moves.place_of(state)
                    if state.is_lost and (found := self._tree.passed_over.get(place, {}).pop(name, None)):
                        news.arrived[name, found.inode] = place

    async def _follow_moves(self, news: News) -> None:
        journal = self.inlet.journal
        if not (arrivals := self._arrivals(news)):
            return
        found = await anyio.to_thread.run_sync(
            self._moves.find, self.inlet.config, self._streams(), arrivals, abandon_on_cancel=True
        )
        for home, moves in found.items():
            if home not in self._feeds:
                self._add_feed(home)
            stream = self._feeds[home].stream
            for name, move in moves.items():
                other = journal.find(move.to.owner_of(name).stream_name)
                is_taken = other is not None and other is not stream and name in other.files
                taken = Move(home, None) if move.found and is_taken else move
                if (state := stream.files.get(name)) is None:
                    continue
                self._unseen[Folder(self._tree, self._moves.place_of(state)).owner_of(name)].setdefault(
                    name, []
                )
                if self._moves.apply(name, state, taken):
                    self._moved[home][name] = taken
                    self._unseen.setdefault(home, {})
                    self._ending.add(home)  # readers find the new paths only once they are archived
            known = set((journal.cursor(MOVES + stream.name) or b"").decode().splitlines())
            if new := {move.to.stream_name for move in moves.values() if move.found} - known:
                await journal.save_cursor(
                    Cursor(MOVES + stream.name, "\n".join(sorted(known | new)).encode())
                )

    def _report(self) -> None:
        failures = self._scanner.failures | self._refused
        for parts in self._reported | failures.keys():
            path = Folder(self._tree, parts).shown()
            if parts in failures:
                self.inlet.health.report(UNREADABLE, path, failures[parts])
            else:
                self.inlet.health.clear(UNREADABLE, path)
        self._reported = set(failures)
