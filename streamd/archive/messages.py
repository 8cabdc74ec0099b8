"""Writes a chunk that may hold brokers' messages, which a codec does best on if they are sorted by topic."""

import msgspec

from streamd.archive.marks import Arrivals, Mark, messages_among
from streamd.archive.writer import Writer
from streamd.sdk import Coded, MessageBatch, StreamdError


class LossyMessagesError(StreamdError):
    """A codec would take the line feed after each message for a part of a sample."""


def write_marked_chunk(writer: Writer, chunk: bytes, marks: list[Mark]) -> None:
    """`chunk` may be empty, for marks alone."""
    table, given = messages_among(marks), chunk
    has_messages = table is not None or any(isinstance(mark, Arrivals) and mark.topic for mark in marks)
    if table:
        from streamd.archive import message_table  # numpy is slow to import

        keyed, given = message_table.arrange(table, chunk, is_exact=True)
        writer.choose(chunk if keyed.added else given)
        if writer.loss:
            keyed, given = message_table.arrange(table, chunk, is_exact=False)
        marks, table = [keyed if mark is table else mark for mark in marks], keyed
    elif has_messages and chunk:
        given = _batch_of(chunk, marks)
        writer.choose(given)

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


def _batch_of(chunk: bytes, marks: list[Mark]) -> bytes:
    """A message that began in an earlier chunk counts as one of its own."""
    pieces = [piece for mark in marks if isinstance(mark, Arrivals) for piece in mark.pieces()]
    whole = [(end - marks[0].at, topic) for _, end, _, topic, is_whole in pieces if topic and is_whole]
    return MessageBatch(chunk, *zip(*whole, strict=True)) if whole else chunk
