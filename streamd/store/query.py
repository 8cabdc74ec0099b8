"""Finds the streams, the grouped topics and the watched files that a name or a glob stands for."""

import contextlib
import functools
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
from streamd.store.contents import Contents, file_path, holds_files, holds_topic, latest_versions
from streamd.store.groups import Group, group_of
from streamd.store.journal_file import JournalReader
from streamd.store.names import check_name, is_under
from streamd.store.reader import Reading, Store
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


def find(store: Store, text: str, *, prefer_exact: bool = False) -> list[Match]:
    """With `prefer_exact`, the name of a stream or a topic stands for that alone."""
    streams = _sorted_streams(store)
    if prefer_exact and (found := _exact_matches(store, streams, text)):
        return found
    store.ask_journal(JournalReader.index)
    pattern, found = _Pattern(text, exact=False), []
    for stream in streams:
        if match := pattern.match(stream):
            if match.topics is None or holds_topic(store, stream, match.topics):
                found.append(match)
        elif pattern.may_match_under(stream) and holds_files(store, stream):
            files = Contents(store, stream).catalog.files.values()
            if chosen := [
                file for file in files if pattern.matches(os.fsdecode(file_path(stream, file.cursor)))
            ]:
                found.append(Match(stream, files=chosen))
    if not found:
        raise NoMatchError(
            store.journal_damage or f"no stream, topic or file in {store.path} matches {text!r}"
        )
    return found


def everything(store: Store) -> list[Match]:
    store.ask_journal(JournalReader.index)
    return [Match(stream) for stream in _sorted_streams(store)]


def _sorted_streams(store: Store) -> list[str]:
    return sorted(store.streams(), key=lambda name: natural_order(name.encode()))


def _exact_matches(store: Store, streams: list[str], name: str) -> list[Match]:
    matches = filter(None, map(_Pattern(name, exact=True).match, streams))
    found = [
        match for match in matches if match.topics is None or holds_topic(store, match.stream, match.topics)
    ]
    if len(found) > 1:  # the topic has moved between groups
        found.sort(key=lambda match: Contents(store, match.stream).catalog.times or (time.time_ns(),))
    return found


def readings(
    store: Store, text: str, times: Selection, on_loss: Callable[[str, Loss], object]
) -> Generator[Reading, None, None]:
    """One stream after the other, and chosen files in the order of their names."""
    for match in find(store, text, prefer_exact=True):
        for part in _passes(match):
            report = functools.partial(on_loss, part.stream)
            with contextlib.closing(Reading(store, part.stream, part.selection(times), report)) as reading:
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
    store: Store, text: str, times: Selection, on_loss: Callable[[str, Loss], object]
) -> Generator[Reading, None, None]:
    """The same readings again and again, and those of streams that appear, until the time is over."""
    with contextlib.suppress(NoMatchError):
        if any(match.files for match in find(store, text, prefer_exact=True)):
            raise StreamdError(f"{text!r} matches single files, and only streams and topics can be followed")
    is_glob = re.search(r"[*?[]", check_name(text.rstrip("/"))) and text not in store.streams()
    pattern, followed, list_at = _Pattern(text, exact=not is_glob), dict[str, Reading](), 0.0
    with contextlib.ExitStack() as stack:
        while True:
            if (now := time.monotonic()) >= list_at:
                store.open_journal()
                streams = [stream for stream in _sorted_streams(store) if stream not in followed]
                for match in filter(None, map(pattern.match, streams)):
                    report = functools.partial(on_loss, match.stream)
                    reading = Reading(store, match.stream, match.selection(times), report)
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
