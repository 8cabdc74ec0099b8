"""Appending to a stream over HTTP.

A request is plain, or is numbered by its sender, or says where in the stream it belongs. Only the last kind
needs to know what the stream holds, which a client may if it has the token, or has sent all of that itself.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from streamd.daemon.http.bodies import Bodies, header_number
from streamd.daemon.http.budget import busy
from streamd.daemon.http.ledger import Ledger, Receipt, body_hash, fingerprint
from streamd.daemon.http.reading import Reading, stream_name
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, UnavailableError, now_in_microseconds
from streamd.daemon.journal.stream_table import TooManyStreamsError, WrongKindError
from streamd.protocol import (
    CRC_HEADER,
    KEY_HEADER,
    OFFSET_HEADER,
    SENDER_HEADER,
    SEQUENCE_HEADER,
    SIZE_HEADER,
)
from streamd.store.lines import as_whole_lines, is_block, is_text
from streamd.store.names import is_under

_MIN_SECRET_LENGTH = 16
_TEXT_TYPE = re.compile(r"\A\Z|\Atext/|json|xml|form-urlencoded", re.IGNORECASE)  # the last is curl's default


@dataclass(eq=False)
class _Post:
    name: str
    has_token: bool
    key: bytes | None
    offset: int | None
    crc: int | None
    sender: bytes | None
    number: int
    may_be_text: bool
    body: bytes = b""
    is_stored: bool = False

    @property
    def pieces(self) -> list[bytes]:
        """Without an offset, another sender's body may come next, so a body of text ends a line."""
        ends_line = self.may_be_text and not is_block(len(self.body)) and is_text(self.body)
        return as_whole_lines(self.body) if ends_line else [self.body]


@dataclass
class _Queue:
    """The requests that use one stream's ledger."""

    turn: anyio.Lock = field(default_factory=anyio.Lock)
    numbered: list[_Post] = field(default_factory=list)


_queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()  # for all listeners


def unauthorized(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})


class Appending:
    def __init__(self, inlet: Inlet, bodies: Bodies, reading: Reading) -> None:
        self._inlet = inlet
        self._bodies = bodies
        self._reading = reading

    async def append(self, request: Request, has_token: bool) -> Response:
        post = _post_in(request, has_token)
        with self.refusals(post.name):
            async with self._bodies.read(request) as post.body:
                size = await self._store(post)
        return Response(b"{}\n" if size is None else b'{"size":%d}\n' % size, media_type="application/json")

    async def append_lines(self, name: str, body: bytes) -> None:
        await self._commit(self._new_append(name, as_whole_lines(body)))

    @contextlib.contextmanager
    def refusals(self, name: str) -> Iterator[None]:
        """Answers for a stream that cannot be written, if possible before the body is read."""
        journal = self._inlet.journal
        foreign = HTTPException(409, f"the stream {name!r} belongs to another source")
        if any(is_under(name, prefix) for prefix in self._inlet.config.prefixes) or journal.is_received(name):
            raise foreign
        try:
            journal.check_room()
            yield
        except (UnavailableError, TooManyStreamsError) as error:
            raise busy(error) from error
        except WrongKindError as error:
            raise foreign from error

    async def _store(self, post: _Post) -> int | None:
        """Returns the size to answer with, if the client may know it."""
        is_placed = post.offset is not None or post.crc is not None or not post.body
        if not (is_placed or post.sender or post.key):
            end = await self._commit(self._new_append(post.name, post.pieces))
            return end if post.has_token else None
        if is_placed and not (post.has_token or post.key):
            raise unauthorized(
                f"a stream's size, {OFFSET_HEADER} and {CRC_HEADER} need the store's token, or a {KEY_HEADER}"
            )
        queue = _queues.setdefault(post.name, _Queue())
        if is_placed:
            async with queue.turn:
                return await self._store_in_place(post)
        queue.numbered.append(post)
        try:
            async with queue.turn:
                return await self._store_once(post, queue.numbered)
        finally:
            queue.numbered.remove(post)

    async def _store_once(self, post: _Post, waiting: list[_Post]) -> int | None:
        """One commit also takes along the others that wait for their turn."""
        ledger = Ledger.load(self._inlet.journal, post.name)
        if not (post.is_stored or _is_repeated(post, ledger)):
            taken, size = [], self._size(post.name)
            for other in waiting:
                last = ledger.receipts.get(other.sender or b"")
                if not other.is_stored and (last is None or last.number < other.number):
                    if other.sender:
                        ledger.note_receipt(other.sender, Receipt(other.number, body_hash(other.body)))
                    ledger.note_bytes(other.key, size, len(other.body))
                    size += len(other.body)
                    taken.append(other)
            append = self._new_append(post.name, [piece for other in taken for piece in other.pieces])
            append.cursor = ledger.cursor(post.name)
            await self._commit(append)
            for other in taken:
                other.is_stored = True
        size = self._size(post.name)
        return size if post.has_token or ledger.is_all_from(post.key, size) else None

    async def _store_in_place(self, post: _Post) -> int:
        """Returns the offset after the body. What the stream already has is compared, not stored again."""
        journal, name, body, offset, crc = self._inlet.journal, post.name, post.body, post.offset, post.crc
        while True:
            stream, ledger = journal.find(name), Ledger.load(journal, name)
            size, actual_crc = (stream.size, stream.crc) if stream else (0, 0)
            if not (post.has_token or ledger.is_all_from(post.key, size)):
                raise unauthorized(f"others have written to {name!r}, so this needs the store's token")
            if offset is not None and offset > size:
                raise _conflict(f"the stream has {size} bytes, so offset {offset} would leave a gap", size)
            if offset is not None and offset < size:
                repeated = body[: size - offset]
                is_last = ledger.last_body == body_hash(repeated, offset)
                if repeated and not (is_last or await self._reading.holds(name, offset, repeated)):
                    raise _conflict(f"the stream has other bytes at offset {offset}", size)
                if len(repeated) == len(body):
                    return offset + len(body)
                body, offset, crc = body[len(repeated) :], size, None
                continue
            if crc is not None and crc != actual_crc:
                if actual_crc is None:
                    raise _conflict("the stream's start cannot be checked, as its journal was lost", size)
                raise _conflict(f"the stream's first {size} bytes are not the sender's", size)
            if not body:
                return size
            ledger.note_bytes(post.key, size, len(body))
            ledger.last_body = body_hash(body, size)
            append = self._new_append(name, [body])
            append.offset, append.cursor = size, ledger.cursor(name)
            if (end := await self._commit(append)) is not None:  # or a plain request came first
                return end

    def _size(self, name: str) -> int:
        return stream.size if (stream := self._inlet.journal.find(name)) else 0

    def _new_append(self, name: str, pieces: list[bytes]) -> Append:
        return Append(self._inlet.journal.stream(name), pieces, [now_in_microseconds()] * len(pieces))

    async def _commit(self, append: Append) -> int | None:
        try:
            await self._inlet.journal.append([append])
        except asyncio.CancelledError:  # by a reload. The commit goes on, and a retry must find it
            await self._inlet.journal.settle()
            raise
        return append.end


def _is_repeated(post: _Post, ledger: Ledger) -> bool:
    last = ledger.receipts.get(post.sender or b"")
    if last is None or last.number < post.number:
        return False
    if last != Receipt(post.number, body_hash(post.body)):
        raise HTTPException(409, f"{SEQUENCE_HEADER} must be higher for each new body of a sender")
    return True


def _post_in(request: Request, has_token: bool) -> _Post:
    name = stream_name(request)
    offset, crc, number = (header_number(request, h) for h in (OFFSET_HEADER, CRC_HEADER, SEQUENCE_HEADER))
    key, sender = _secret(request, KEY_HEADER), _secret(request, SENDER_HEADER)
    if (sender is None) != (number is None) or (sender and (offset, crc) != (None, None)):
        raise HTTPException(
            400, f"{SENDER_HEADER} and {SEQUENCE_HEADER} go together, and without an offset or a CRC"
        )
    may_be_text = bool(_TEXT_TYPE.search(request.headers.get("content-type", "")))
    return _Post(name, has_token, key, offset, crc, sender, number or 0, may_be_text)


def _secret(request: Request, header: str) -> bytes | None:
    if (text := request.headers.get(header)) is None:
        return None
    if len(text) < _MIN_SECRET_LENGTH:
        raise HTTPException(400, f"{header} must have {_MIN_SECRET_LENGTH} or more random characters")
    return fingerprint(text)


def _conflict(cause: str, size: int) -> HTTPException:
    return HTTPException(409, cause, {SIZE_HEADER: str(size)})
