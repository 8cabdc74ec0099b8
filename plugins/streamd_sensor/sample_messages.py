"""A broker's messages of raw samples. The line feeds between them would shift the rows, so they are left out.

Such a payload is `_MARK`, a table of the messages, and the payload of their samples. The table has two
varints for each run of like messages: twice their size with the line feed, plus 1 if they are set aside, and
their count. The bytes of those that are set aside follow.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import zstandard

from streamd.sdk import DamagedError, MessageBatch, pack_varint, unpack_varint

_MARK = b"\x5d\x2a\x4d\x18"
"""That of one of Zstandard's skippable frames, beside the escapes' mark."""
_WHOLE_FOR_EACH_ODD = 8


class Stripped(NamedTuple):
    header: bytes
    samples: bytes
    lead: int
    """The bytes ahead of the first whole row."""


class Stripper:
    """Where nearly all messages are whole rows, another one is a notice, and is set aside. Otherwise rows go
    on from one message to the next."""

    def __init__(self, row_size: int, start: int) -> None:
        self._row_size = row_size
        self._first_lead = self._lead = start % row_size
        self._whole = self._odd = 0

    def strip(self, batch: MessageBatch) -> Stripped:
        messages = batch.messages()
        odd = sum(len(message) % self._row_size > 0 for message in messages)
        self._whole, self._odd = self._whole + len(messages) - odd, self._odd + odd
        are_whole = self._whole >= _WHOLE_FOR_EACH_ODD * self._odd
        table, parts = bytearray(), []
        for size, like in itertools.groupby(messages, len):
            run, is_aside = list(like), are_whole and size % self._row_size > 0
            table += pack_varint(2 * (size + 1) + is_aside) + pack_varint(len(run))
            if is_aside:
                table += b"".join(run)
            else:
                parts += run
        samples = b"".join([*parts, bytes(batch)[batch.ends[-1] :]])  # the last message may be cut short
        lead = self._first_lead if are_whole else self._lead
        self._lead = (lead - len(samples)) % self._row_size
        stored = min(bytes(table), zstandard.compress(table), key=len)
        return Stripped(_MARK + pack_varint(2 * len(stored) + (stored != table)) + stored, samples, lead)


def has_mark(payload: bytes) -> bool:
    return payload.startswith(_MARK)


def restored(payload: bytes, size: int, decode: Callable[[bytes, int], bytes]) -> bytes:
    """The chunk. `decode` gets the payload of the samples, and their size."""
    length, start = unpack_varint(payload, len(_MARK))
    table, at = payload[start : start + length // 2], 0
    try:
        if length % 2:
            if not 0 <= zstandard.frame_content_size(table) <= 3 * size:
                raise DamagedError("a sensor payload has too long a table of messages")
            table = zstandard.decompress(table)
    except zstandard.ZstdError as error:
        raise DamagedError(f"a sensor payload is damaged: {error}") from error
    runs, left, sample_size = [], size, size
    while at < len(table):
        kind, at = unpack_varint(table, at)
        count, at = unpack_varint(table, at)
        each, is_aside = kind // 2 - 1, kind % 2
        aside, at = table[at : at + is_aside * each * count], at + is_aside * each * count
        left, sample_size = left - (each + 1) * count, sample_size - count - len(aside)
        if each < 0 or left < 0 or at > len(table):
            raise DamagedError("the messages of a sensor payload do not fit their chunk")
        runs.append((each, count, aside))
    samples = decode(payload[start + length // 2 :], sample_size) if sample_size else b""
    messages, at = [], 0
    for each, count, aside in runs:
        run = aside or samples[at : (at := at + each * count)]
        messages += [run[number * each : (number + 1) * each] for number in range(count)]
    return b"\n".join([*messages, samples[at:]])
