"""Finds the streams, the grouped topics and the watched files that a name or a glob stands for."""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from streamd.archive.catalog import StoredFile
from streamd.archive.walker import Loss
from streamd.files import natural_order
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.contents import Contents, file_path, first_arrival, holds_files
from streamd.store.cursor import StreamCursor
from streamd.store.groups import Group, group_of
from streamd.store.journal_file import LOSS, SKIPPED, VANISHED, JournalReader, LossNote, Sighting, Tally
from streamd.store.names import check_name, escape, matches
from streamd.store.reader import StoreReader
from streamd.store.samples import SEPARATOR, folder_of
from streamd.store.selection import Selection

MAX_FOLLOWED = 500

_FOLLOW_INTERVAL = 0.2
_LISTING_SHARE = 0.02


class NoMatchError(StreamdError):
    pass


class Match(NamedTuple):
    """A stream, or only some of its topics or files."""

    stream: str
    topics: Callable[[str], bool] | None = None
    contents: Contents | None = None
    """For a stream of watched files."""
    files: list[StoredFile] = []  # noqa: RUF012
    is_by_name: bool = False
    """The files were chosen one by one, and not as their whole stream."""

    def selection(self, times: Selection) -> Selection:
        if self.contents is None:
            return times._replace(topics=self.topics)
        first = min((file.first for file in self.files), default=0)
        end = max((file.cursor.end for file in self.files), default=0)
        return times._replace(
            start=first if self.is_by_name else 0,
            stop=(end if self.is_by_name else self.contents.catalog.end) + 1,  # marks lie just after a file
            versions=frozenset(file.cursor.version for file in self.files),
        )


class Pattern:
    """A glob also matches all that lies under its matches, unless it is `exact`."""

    def __init__(self, text: str, exact: bool) -> None:
        self._text = text.rstrip("/")
        self._exact = exact
        self._start = self._text if exact else re.split(r"[*?[]", self._text)[0]

    def matches(self, name: str) -> bool:
        return name == self._text if self._exact else matches(name, self._text)

    def may_match_under(self, folder: str) -> bool:
        return "%" in folder or self._start.startswith(folder + "/") or folder.startswith(self._start)

    def may_match_in(self, folder: str) -> bool:
        """Whether it may match a file that lies in that very folder."""
        rest = self._text.removeprefix(folder + "/")
        if rest != self._text:
            return "/" not in rest
        return "%" in folder or matches(folder, self._text.rpartition("/")[0] or "*")

    def match(self, stream: str) -> Match | None:
        """By the stream's name alone. A group's or a sample's counts only for a pattern that spells it."""
        group, name = group_of(stream), stream if SEPARATOR in self._text else folder_of(stream)
        if self.matches(name) and (group is None or self._start.startswith(group.source + "/%")):
            return Match(stream)
        if group and (group.may_hold(self._text) if self._exact else self.may_match_under(group.source)):
            return Match(stream, self._topic_filter(group))
        return None

    def _topic_filter(self, group: Group) -> Callable[[str], bool]:
        return functools.cache(lambda topic: self.matches(group.name_of(topic)))


class Query:
    """What a name or a glob stands for, at one moment. None stands for the whole store.

    With `prefer_exact`, the name of a stream or a topic stands for that alone.
    """

    def __init__(self, store: StoreReader, text: str | None, *, prefer_exact: bool = False) -> None:
        self.store = store
        # Asked first: a file that is archived in the meantime then shows in its stream's contents.
        unstored = store.ask_journal(JournalReader.unstored) or {}
        self._pattern = Pattern(text or "*", exact=False)
        self.matches = self._find(text, prefer_exact)
        self.waiting = sorted(self._waiting(unstored))
        """The watched files that the daemon has seen and not yet packed, and when each was last modified."""
        losses = store.ask_journal(lambda journal: journal.notes(LOSS, LossNote)) or {}
        self.vanished = [
            note for note in losses.values() if note.kind == VANISHED and self._has(note.subject)
        ]
        if text is not None and not (self.matches or self.waiting or self.vanished):
            raise NoMatchError(
                store.journal_damage or f"no stream, topic or file in {store.shown} matches {text!r}"
            )
        if text is None and not (self.matches or layout.journal_path(store.path).exists()):
            raise NoMatchError(store.journal_damage or f"there is no store at {store.shown}")

    def skipped(self) -> Tally:
        """The files in the chosen folders that their watch leaves out."""
        tallies = self.store.ask_journal(lambda journal: journal.notes(SKIPPED, Tally)) or {}
        chosen = [tally for stream, tally in tallies.items() if self._pattern.matches(stream)]
        return Tally(sum(tally.files for tally in chosen), sum(tally.size for tally in chosen))

    def _has(self, path: str) -> bool:
        return self._pattern.matches(path) or self._pattern.matches(escape(path.rpartition("/")[0]))

    def _find(self, text: str | None, prefer_exact: bool) -> list[Match]:
        store, streams = self.store, _sorted_streams(self.store)
        moves = store.ask_journal(JournalReader.moves) or {}
        may_be_exact = text and prefer_exact and not any(text.rstrip("/") in to for to in moves.values())
        if text and may_be_exact and (found := _exact_matches(store, streams, text)):
            self._pattern = Pattern(text, exact=True)
            return [self._with_files(match) for match in found]
        store.ask_journal(JournalReader.index)
        pattern, found, grouped = self._pattern, list[Match](), list[Match]()
        for stream in streams:
            if match := Match(stream) if text is None else pattern.match(stream):
                (found if match.topics is None else grouped).append(self._with_files(match))
            elif any(map(pattern.may_match_under, [folder_of(stream), *moves.get(stream, ())])):
                found += self._by_file_names(stream)
        return found + _in_order_of_arrival(store, grouped)

    def _by_file_names(self, stream: str) -> list[Match]:
        if (contents := self._with_files(Match(stream)).contents) is None:
            return []
        paths = ((file, os.fsdecode(file_path(stream, file.cursor))) for file in contents.files)
        chosen = [file for file, path in paths if self._pattern.matches(path)]
        # What is lost may have had files of any name in that folder.
        is_wanted = chosen or (contents.losses and self._pattern.may_match_in(folder_of(stream)))
        return [Match(stream, None, contents, chosen, is_by_name=True)] if is_wanted else []

    def _with_files(self, match: Match) -> Match:
        if match.topics or not holds_files(self.store, match.stream):
            return match
        contents = Contents(self.store, match.stream)
        return match._replace(contents=contents, files=contents.files)

    def _waiting(self, unstored: dict[str, tuple[int, dict[bytes, Sighting]]]) -> Iterator[tuple[str, int]]:
        files = {match.stream: match.files for match in self.matches}
        for stream, (archived, sightings) in unstored.items():
            since = {
                file.cursor.name: file.cursor.mtime_ns
                for file in files.get(stream, ())
                if file.is_whole and file.cursor.end >= archived + bool(file.cursor.size)
            }
            for path, seen in sightings.items():
                if self._has(name := os.fsdecode(path)) and since.get(path, -math.inf) < seen.mtime_ns:
                    yield name, seen.mtime_ns


def _sorted_streams(store: StoreReader) -> list[str]:
    return sorted(
        store.streams(), key=lambda name: [natural_order(part.encode()) for part in name.split(SEPARATOR)]
    )


def _exact_matches(store: StoreReader, streams: list[str], name: str) -> list[Match]:
    matches = list(filter(None, map(Pattern(name, exact=True).match, streams)))
    return _in_order_of_arrival(store, matches) if any(match.topics for match in matches) else matches


def _in_order_of_arrival(store: StoreReader, matches: list[Match]) -> list[Match]:
    """A topic is in several streams if its grouping has changed. Groups without it are left out."""
    firsts = [(first_arrival(store, match.stream, match.topics), match) for match in matches]
    firsts.sort(key=lambda entry: math.inf if entry[0] is None else entry[0])

    def may_have_had(match: Match) -> bool:
        contents = Contents(store, match.stream)
        return bool(contents.losses) or any(map(match.topics or bool, contents.catalog.topics))

    return [
        match for first, match in firsts if first is not None or match.topics is None or may_have_had(match)
    ]


def followed_readings(
    store: StoreReader, text: str, times: Selection, on_loss: Callable[[str, Loss], object]
) -> Generator[StreamCursor, None, None]:
    """The same readings again and again, and those of streams that appear, until the time is over."""
    check_name(text.rstrip("/"))
    known = _exact_matches(store, _sorted_streams(store), text)
    is_exact = bool(known) or not re.search(r"[*?[]", text)
    with contextlib.suppress(NoMatchError):
        if not known and (known := Query(store, text).matches):
            is_exact = False
    if any(match.is_by_name for match in known):
        raise StreamdError(f"{text!r} matches single files, and only streams and topics can be followed")
    pattern, followed, list_at = Pattern(text, exact=is_exact), dict[str, StreamCursor](), 0.0
    with contextlib.ExitStack() as stack:
        while True:
            if (now := time.monotonic()) >= list_at:
                store.open_journal()
                names = dict.fromkeys([*(match.stream for match in known), *_sorted_streams(store)])
                streams = [stream for stream in names if stream not in followed]
                for match in filter(None, map(pattern.match, streams)):
                    report = functools.partial(on_loss, match.stream)
                    reading = StreamCursor(
                        store, match.stream, match.selection(times), report, is_followed=True
                    )
                    followed[match.stream] = stack.enter_context(contextlib.closing(reading))
                list_at = now + (time.monotonic() - now) / _LISTING_SHARE
            if len(followed) > MAX_FOLLOWED:
                raise StreamdError(
                    f"{text!r} matches over {MAX_FOLLOWED} streams, which is too many to follow"
                )
            is_over = time.time() * 1e6 >= times.until
            yield from followed.values()
            if is_over:
                return
            time.sleep(_FOLLOW_INTERVAL)
