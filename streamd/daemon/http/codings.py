"""Undoes the compression that a request declares for its body."""

import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import zstandard
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

_MAX_CODINGS = 2
_STEP = 8 << 10  # deflate makes at most 8 MiB of this


class _Decoder(Protocol):
    """For one gzip member, zlib stream or zstd frame."""

    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /) -> bytes: ...


class TooLargeError(Exception):
    pass


def _frames(new_decoder: Callable[[], _Decoder], data: bytes, limit: int) -> bytes:
    pieces, size, decoder = [], 0, new_decoder()
    for at in range(0, len(data), _STEP):
        rest = data[at : at + _STEP]
        while rest:
            decoder = new_decoder() if decoder.eof else decoder
            if piece := decoder.decompress(rest):
                pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise TooLargeError
            rest = decoder.unused_data
    if not decoder.eof:
        raise EOFError("it is cut short")
    return b"".join(pieces)


def _gzip(data: bytes, limit: int) -> bytes:
    return _frames(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), data, limit)


def _deflate(data: bytes, limit: int) -> bytes:
    return _frames(zlib.decompressobj, data, limit)


def _zstd(data: bytes, limit: int) -> bytes:
    """Of the library's two decoders, one can bound its output and the other can tell where a frame ends."""
    decompressor = zstandard.ZstdDecompressor()
    with decompressor.stream_reader(data, read_across_frames=True) as reader:
        while reader.read(1 << 20):
            if reader.tell() > limit:
                raise TooLargeError
    return _frames(decompressor.decompressobj, data, limit)


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "zstd": _zstd}
_OFFERED = "gzip, deflate, zstd"


def _listed(headers: Headers, header: str) -> Iterator[str]:
    return filter(None, (name.strip().lower() for name in ",".join(headers.getlist(header)).split(",")))


def declared_codings(headers: Headers) -> list[str]:
    """In the order in which they were applied. The server has undone `chunked`."""
    codings = []
    for header, plain, status in (
        ("Content-Encoding", "identity", 415),
        ("Transfer-Encoding", "chunked", 501),
    ):
        codings += [name for name in _listed(headers, header) if name != plain]
        if len(codings) > _MAX_CODINGS or not _DECODERS.keys() >= set(codings):
            cause = f"{header} can have at most {_MAX_CODINGS} of {_OFFERED}, and nothing else"
            raise HTTPException(status, cause, {"Accept-Encoding": _OFFERED})
    return codings


def decode(codings: list[str], body: bytes, limit: int) -> bytes:
    """Raises `TooLargeError` soon after there are more than `limit` bytes."""
    for coding in reversed(codings):
        try:
            body = _DECODERS[coding](body, limit)
        except (EOFError, zlib.error, zstandard.ZstdError) as error:
            raise HTTPException(400, f"the body is not valid {coding}: {error}") from error
    return body
