"""Finds the streams, the grouped topics and the watched files that a name or a glob stands for."""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Callable, Generator, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from streamd.archive.catalog import StoredFile
from streamd.archive.walker import Loss
from streamd.files import natural_order
from streamd.sdk import StreamdError
from streamd.store.contents import Contents, file_path, first_arrival, holds_files, latest_versions
from streamd.store.cursor import StreamCursor
from streamd.store.groups import Group, group_of
from streamd.store.journal_file import JournalReader
from streamd.store.names import check_name, is_under
from streamd.store.reader import StoreReader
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
    files: list[StoredFile] | None = None

    def selection(self, times: Selection) -> Selection:
        if self.files is None:
            return times._replace(topics=self.topics)
        return times._replace(
            start=min(file.first for file in self.files),
            stop=max(file.cursor.end for file in self.files) + 1,  # its last marks lie just after a file
            versions=frozenset(file.cursor.version for file in self.files),
        )


class _Pattern:
    """A glob also matches all that lies under its matches, unless it is `exact`."""

    def __init__(self, text: str, exact: bool) -> None:
        self._text = text.rstrip("/")
        self._exact = exact
        self._start = self._text if exact else re.split(r"[*?[]", self._text)[0]

    def matches(self, name: str) -> bool:
        text = self._text
        if self._exact:
            return name == text
        return is_under(name, text) or fnmatchcase(name, text) or fnmatchcase(name, text + "/*")

    def may_match_under(self, folder: str) -> bool:
        return "%" in folder or self._start.startswith(folder + "/") or folder.startswith(self._start)

    def match(self, stream: str) -> Match | None:
        """By the stream's name alone. A group's own name counts only for a pattern that spells it."""
        group = group_of(stream)
        if self.matches(stream) and (group is None or self._start.startswith(group.source + "/%")):
            return Match(stream)
        if group and (group.may_hold(self._text) if self._exact else self.may_match_under(group.source)):
            return Match(stream, self._topic_filter(group))
        return None

    def _topic_filter(self, group: Group) -> Callable[[str], bool]:
        return functools.cache(lambda topic: self.matches(group.name_of(topic)))


def find(store: StoreReader, text: str, *, prefer_exact: bool = False) -> list[Match]:
    """With `prefer_exact`, the name of a stream or a topic stands for that alone."""
    streams = _sorted_streams(store)
    moves = store.ask_journal(JournalReader.moves) or {}
    has_moved_in = any(text.rstrip("/") in folders for folders in moves.values())
    if prefer_exact and not has_moved_in and (found := _exact_matches(store, streams, text)):
        return found
    store.ask_journal(JournalReader.index)
    pattern, found, grouped = _Pattern(text, exact=False), list[Match](), list[Match]()
    for stream in streams:
        if match := pattern.match(stream):
            (found if match.topics is None else grouped).append(match)
        elif any(map(pattern.may_match_under, [stream, *moves.get(stream, ())])) and holds_files(
            store, stream
        ):
            files = Contents(store, stream).catalog.files.values()
            if chosen := [
                file for file in files if pattern.matches(os.fsdecode(file_path(stream, file.cursor)))
            ]:
                found.append(Match(stream, files=chosen))
    found += _in_order_of_arrival(store, grouped)
    if not found:
        if waiting := unarchived(store, text):
            raise NoMatchError(not_archived(waiting))
        raise NoMatchError(
            store.journal_damage or f"no stream, topic or file in {store.path} matches {text!r}"
        )
    return found


def unarchived(store: StoreReader, text: str | None) -> list[str]:
    """The watched files that the daemon has seen and not yet packed, of those that `text` stands for."""
    waiting = store.ask_journal(JournalReader.unstored) or {}
    pattern = _Pattern(text or "*", exact=False)
    return sorted(
        name
        for stream, paths in waiting.items()
        for name in map(os.fsdecode, paths)
        if pattern.matches(stream) or pattern.matches(name)
    )


def not_archived(names: list[str]) -> str:
    others = f" and {len(names) - 1} more are" if names[1:] else " is"
    return f"{names[0]}{others} not archived yet; the daemon packs all that waits when it is stopped"


def everything(store: StoreReader) -> list[Match]:
    store.ask_journal(JournalReader.index)
    return [Match(stream) for stream in _sorted_streams(store)]


def _sorted_streams(store: StoreReader) -> list[str]:
    return sorted(store.streams(), key=lambda name: natural_order(name.encode()))


def _exact_matches(store: StoreReader, streams: list[str], name: str) -> list[Match]:
    matches = list(filter(None, map(_Pattern(name, exact=True).match, streams)))
    return _in_order_of_arrival(store, matches) if any(match.topics for match in matches) else matches


def _in_order_of_arrival(store: StoreReader, matches: list[Match]) -> list[Match]:
    """A topic is in several streams if its grouping has changed. Groups without it are left out."""
    firsts = [(first_arrival(store, match.stream, match.topics), match) for match in matches]
    firsts.sort(key=lambda entry: math.inf if entry[0] is None else entry[0])
    return [match for first, match in firsts if first is not None or match.topics is None]


def readings(
    store: StoreReader, text: str, times: Selection, on_loss: Callable[[str, Loss], object]
) -> Generator[StreamCursor, None, None]:
    """One stream after the other, and chosen files in the order of their names."""
    for match in find(store, text, prefer_exact=True):
        for part in _passes(match):
            report = functools.partial(on_loss, part.stream)
            for file in part.files or ():
                if file.size < file.cursor.size or file.cursor.status == "cut":
                    name = os.fsdecode(file.cursor.name)
                    report(Loss(file.first, file.first, f"the store has only a part of {name}"))
            with contextlib.closing(
                StreamCursor(store, part.stream, part.selection(times), report)
            ) as reading:
                yield reading


def _passes(match: Match) -> Iterator[Match]:
    """Files that follow each other in the stream as they do by name are read in one go."""
    if match.files is None:
        yield match
        return
    run: list[StoredFile] = []
    for file in sorted(latest_versions(match.files), key=lambda file: natural_order(file.cursor.name)):
        if run and file.first < run[-1].data_end:
            yield match._replace(files=run)
            run = []
        run.append(file)
    yield match._replace(files=run)


def followed_readings(
    store: StoreReader, text: str, times: Selection, on_loss: Callable[[str, Loss], object]
) -> Generator[StreamCursor, None, None]:
    """The same readings again and again, and those of streams that appear, until the time is over."""
    check_name(text.rstrip("/"))
    known = _exact_matches(store, _sorted_streams(store), text)
    is_exact = bool(known) or not re.search(r"[*?[]", text)
    with contextlib.suppress(NoMatchError):
        if not known:
            known, is_exact = find(store, text), False
    if any(match.files for match in known):
        raise StreamdError(f"{text!r} matches single files, and only streams and topics can be followed")
    pattern, followed, list_at = _Pattern(text, exact=is_exact), dict[str, StreamCursor](), 0.0
    with contextlib.ExitStack() as stack:
        while True:
            if (now := time.monotonic()) >= list_at:
                store.open_journal()
                names = dict.fromkeys([*(match.stream for match in known), *_sorted_streams(store)])
                streams = [stream for stream in names if stream not in followed]
                for match in filter(None, map(pattern.match, streams)):
                    report = functools.partial(on_loss, match.stream)
                    reading = StreamCursor(store, match.stream, match.selection(times), report)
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
