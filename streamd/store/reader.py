"""Reads the streams of a store."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator

from streamd.archive.walker import Loss
from streamd.sdk import DamagedError, StreamdError
from streamd.store.cursor import Message, Span, StreamCursor
from streamd.store.names import check_name
from streamd.store.selection import EVERYTHING, Selection
from streamd.store.store_files import StoreFiles


def _refuse(loss: Loss) -> None:
    raise DamagedError(str(loss))


class StoreReader(StoreFiles):
    """`on_loss` hears of bytes that cannot be read, and reading goes on after them. By default it raises."""

    def spans(
        self, name: str, selection: Selection = EVERYTHING, *, on_loss: Callable[[Loss], object] = _refuse
    ) -> Generator[Span, None, None]:
        with self._reading(name, selection, on_loss) as reading:
            yield from reading.spans()

    def read(
        self, name: str, selection: Selection = EVERYTHING, *, exact: bool = False
    ) -> Generator[bytes, None, None]:
        with self._reading(name, selection, _refuse) as reading:
            yield from reading.read(exact=exact)

    def messages(self, name: str, selection: Selection = EVERYTHING) -> Iterator[Message]:
        with self._reading(name, selection, _refuse) as reading:
            yield from itertools.chain.from_iterable(reading.messages())

    def _reading(
        self, name: str, selection: Selection, on_loss: Callable[[Loss], object]
    ) -> contextlib.closing[StreamCursor]:
        check_name(name)
        if not (self.row(name) or self.archives(name) or self.expired(name)):
            raise StreamdError(self.journal_damage or f"the store has no stream named {name!r}")
        return contextlib.closing(StreamCursor(self, name, selection, on_loss))
