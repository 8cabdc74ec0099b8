"""Counts the files that a watch leaves out, so that nobody takes its store for the whole folder."""

import os

import msgspec

from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.folders.folder import Folder, Listing, Tree
from streamd.daemon.sources.folders.scanner import Known
from streamd.protocol import Watched
from streamd.store.journal_file import SKIPPED, WATCH, Tally, WatchNote
from streamd.store.names import as_text, is_under

NOTHING_MATCHES = "no file matches `include`"

_MANY = 10


class Skipped:
    def __init__(self, inlet: Inlet, tree: Tree) -> None:
        self._inlet = inlet
        self._watch = watch = tree.watch
        noted = inlet.journal.notes(SKIPPED, Tally)
        self._saved = {name: tally for name, tally in noted.items() if is_under(name, watch.prefix)}
        self._tallies: dict[str, Tally] = {}
        self._has_logged = False
        note = WatchNote(os.fsencode(watch.path.resolve()), watch.top, [*watch.include], [*watch.exclude])
        inlet.journal.note_cursor(Cursor(WATCH + watch.prefix, msgspec.msgpack.encode(note)))

    def count(self, folder: Folder, known: Known | None, taken: Listing) -> None:
        """A link's target is not looked at, so it counts as a file of no size."""
        others = known.files.keys() - taken.keys() if known else ()
        sizes = [known.files[name].size for name in others if known and not folder.includes(name)]
        self._tallies[folder.stream_name] = Tally(len(sizes) + (len(known.links) if known else 0), sum(sizes))
        if not self._tallies[folder.stream_name].files:
            del self._tallies[folder.stream_name]

    def publish(self, has_matched: bool) -> None:
        journal, health, path = self._inlet.journal, self._inlet.health, str(self._watch.path)
        for name, _ in self._tallies.items() ^ self._saved.items():
            if name in self._tallies:
                journal.note_cursor(Cursor(SKIPPED + name, msgspec.msgpack.encode(self._tallies[name])))
            else:
                journal.forget_cursor(SKIPPED + name)
        self._saved = dict(self._tallies)
        count, size = map(sum, zip(Tally(), *self._tallies.values(), strict=True))
        health.watches[path] = Watched(as_text(path), count, size)
        if count and not self._has_logged:
            log.info("files skipped", folder=path, files=count, size=size, include=self._watch.include)
            self._has_logged = True
        if count >= _MANY and not has_matched:
            health.report(NOTHING_MATCHES, path, f"{count} files are skipped, as links or for their names")
        else:
            health.clear(NOTHING_MATCHES, path)

    def withdraw(self) -> None:
        self._inlet.health.watches.pop(str(self._watch.path), None)
        self._inlet.health.clear(NOTHING_MATCHES, str(self._watch.path))
