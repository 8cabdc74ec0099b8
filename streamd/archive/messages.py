"""Writes a chunk that may hold brokers' messages, which a codec does best on if they are sorted by topic."""

import msgspec

from streamd.archive.marks import Arrivals, Mark, messages_among
from streamd.archive.writer import Writer
from streamd.sdk import Coded, StreamdError


class LossyMessagesError(StreamdError):
    """A codec would take the line feed after each message for a part of a sample."""


def write_marked_chunk(writer: Writer, chunk: bytes, marks: list[Mark]) -> None:
    """`chunk` may be empty, for marks alone."""
    table, given = messages_among(marks), chunk
    has_messages = table is not None or any(isinstance(mark, Arrivals) and mark.topic for mark in marks)
    if table and table.by_topic:
        from streamd.archive import message_table  # numpy is slow to import

        writer.choose(chunk)
        # Keys would change the names that a loss is bounded by.
        keyed, given = message_table.arrange(table, chunk, may_add_keys=not writer.loss)
        marks, table = [keyed if mark is table else mark for mark in marks], keyed

    def review(coded: Coded) -> Coded:
        if has_messages and coded.restored is not None and not coded.by_lines:
            raise LossyMessagesError("its bound is on samples, and cannot be kept for separate messages")
        if coded.events and table and table.by_topic:
            events = list(message_table.placed_events(table, given, coded.events))
            return msgspec.structs.replace(coded, events=events)
        return coded

    for mark in marks:
        writer.mark(mark)
    if chunk:
        writer.write_chunk(chunk, given, review)
