"""A stream's encoder and its verifying decoder, and what they cost in memory."""

import copy

from streamd.archive.limits import Limits
from streamd.archive.records import Position
from streamd.archive.writer import Writer
from streamd.codecs.primed import load_model
from streamd.codecs.registry import Settings
from streamd.daemon.packing.codec_events import Noticed

# A chunk under way is held as it was read, as a codec's working copy, and as it was decoded again.
_COPIES = 3
_CHUNKS_PER_THREAD = 2


class Model:
    def __init__(self, asked: Settings, used: Settings, head: bytes = b"") -> None:
        self.head = head
        self.asked = asked
        self.used = used
        """At a lower level than `asked`, if that does not fit."""
        self.codec, self.options = used.resolve(head)
        self.records: list[bytes] = []
        self.noticed: list[Noticed] = []
        """These two have what the current turn has made."""
        self.writer: Writer | None = None
        self._attached = used.attachments.attach(self.codec, self.options)[0].codec
        primed = used.attachments.model
        self._learned = sum(len(lesson.chunk) for lesson in load_model(primed)[0].lessons) if primed else 0
        self._window = _CHUNKS_PER_THREAD * max(self.codec.threads, 2) * self.options.chunk_size

    @property
    def seen(self) -> int:
        return self.writer.segment_size if self.writer else 0

    def memory(self, seen: int, under_way: int = 0) -> int:
        """After `seen` bytes, and with the buffers of a turn that has so many `under_way`."""
        return 2 * self._coder_memory(seen) + _COPIES * min(under_way, self._window)

    def _coder_memory(self, seen: int) -> int:
        return self._attached.memory(self.options, self._learned + min(seen, self.options.segment_size))

    def writer_at(self, position: Position) -> Writer:
        if self.writer is None:
            most = self._coder_memory(1 << 62) + self.codec.working_memory(self.options)
            limits = Limits(max(self.codec.threads, 2), most + _COPIES * self._window)
            noticed = self.noticed  # a cycle through `self` would keep its memory after it is dropped
            self.writer = Writer(
                self.records.append,
                self.used,
                limits,
                lambda event, file: noticed.append((event, file)),
                copy.copy(position),
                verify=True,
            )
        return self.writer
