"""Finds the streams that `streamd rm` is to erase. Archives go whole, so a stream does too."""

import os
from typing import NamedTuple

from streamd.sdk import StreamdError
from streamd.store.contents import Contents, file_path
from streamd.store.groups import group_of
from streamd.store.journal_file import ERASED, ErasureNote, JournalReader
from streamd.store.query import Match, NoMatchError, Pattern, Query
from streamd.store.reader import StoreReader


class Doomed(NamedTuple):
    stream: str
    size: int
    """Of its content, in archives and in the journal."""
    members: list[str]
    """Its files, with those that wait, or its topics."""


def doomed_streams(store: StoreReader, glob: str) -> list[Doomed]:
    """Raises if the glob takes only a part of any."""
    try:
        query = Query(store, glob)
    except NoMatchError:
        if erased := _erased_before(store, glob):
            return erased
        raise
    waiting = {name for name, _ in query.waiting}
    unstored = store.ask_journal(JournalReader.unstored) or {}
    if store.journal_damage:
        raise StreamdError(store.journal_damage)
    paths = {stream: set(map(os.fsdecode, seen)) for stream, (_, seen) in unstored.items()}
    matches = {match.stream: match for match in query.matches if match.files or not match.is_by_name}
    for stream in paths.keys() - matches.keys():
        if paths[stream] & waiting:
            matches[stream] = Match(stream, is_by_name=True)
    found = [_whole(store, match, paths.get(match.stream, set()), waiting) for match in matches.values()]
    if not found:
        raise StreamdError(f"nothing that is stored matches {glob!r}")
    return found


def _erased_before(store: StoreReader, glob: str) -> list[Doomed]:
    """An earlier try may have ended before the journal or the bucket was rid of them."""
    erased = store.ask_journal(lambda journal: journal.notes(ERASED, ErasureNote)) or {}
    matches = map(Pattern(glob, exact=False).match, sorted(erased.keys() - set(store.streams())))
    return [Doomed(match.stream, 0, []) for match in matches if match and not match.topics]


def _whole(store: StoreReader, match: Match, unstored: set[str], waiting: set[str]) -> Doomed:
    stream, group = match.stream, group_of(match.stream)
    contents = match.contents or Contents(store, stream)
    if group:
        members = chosen = set(map(group.name_of, contents.catalog.topics))
        if match.topics:
            chosen = set(map(group.name_of, filter(match.topics, contents.catalog.topics)))
    else:
        members = chosen = {os.fsdecode(file_path(stream, file.cursor)) for file in contents.files} | unstored
        if match.is_by_name:
            chosen = {
                os.fsdecode(file_path(stream, file.cursor)) for file in match.files
            } | unstored & waiting
    if others := members - chosen:
        more = f" and {len(others) - 1:,} more" * (len(others) > 1)
        raise StreamdError(
            f"{min(chosen, default=stream)} shares its archives with {min(others)}{more}, "
            f"so nothing is erased; {stream!r} names them all"
        )
    return Doomed(stream, contents.archived + contents.waiting, sorted(members))
