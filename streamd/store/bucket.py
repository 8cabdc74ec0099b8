"""Objects under one prefix of an S3-compatible bucket. The endpoint and credentials are the environment's."""

import contextlib
import functools
import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from streamd.sdk import StreamdError
from streamd.store.storage import Status

if TYPE_CHECKING:
    from obstore import ObjectMeta

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})((?:/(?!\.\.?(?:/|\Z))[^/\x00-\x1f\x7f]+)*)/*", re.ASCII)
# Of the library's error, only these parts are shown. A server's answer may quote the request's credentials.
_CAUSES = (
    r"<Code>(\w+)</Code>",
    r"(incorrectly configured region)",
    r"status code: (\d+ [\w ]+)",
    r'message: "(Connection \w+|No route to host|Network is unreachable)',
    r"(dns error|TimedOut|InvalidCertificate)",
)
_PART_SIZE = 8 << 20
_RETRY_TIME = timedelta(seconds=30)


class UnreachableError(StreamdError):
    """The bucket did not answer, or refused. That says nothing of what is in it."""


class _AbsentError(StreamdError):
    """The bucket says that it has no such object, or no such part of it."""


def is_url(location: object) -> bool:
    return isinstance(location, str) and re.match(r"[A-Za-z][\w+.-]+://", location) is not None


def parse_url(url: str) -> tuple[str, str]:
    """The bucket's name and the prefix."""
    if not (found := _URL.fullmatch(url)):  # it is not quoted, as it may hold a password
        raise StreamdError("a bucket's URL must have the form s3://BUCKET or s3://BUCKET/PREFIX")
    return found[1], found[2].lstrip("/")


def _check_environment() -> None:
    """The library would panic."""
    for name, value in os.environ.items():
        if name.startswith("AWS_") and not value.isprintable():
            raise StreamdError(f"{name} has a line break or another control character in it")
        if name.startswith("AWS_ENDPOINT") and not re.fullmatch(r"https?://[^\s@]+", value):
            raise StreamdError(f"{name} must have the form https://HOST or https://HOST:PORT")


class Bucket:
    def __init__(self, url: str) -> None:
        name, prefix = parse_url(url)
        self.url = f"s3://{name}/{prefix}".rstrip("/")
        try:
            from obstore.store import S3Store
        except ImportError:
            raise StreamdError(f"{self.url} needs an extra: install streamd-compress[s3]") from None
        _check_environment()
        self._failure, self._refuses_until = "", 0.0
        with self._asking():
            # Nothing comes back while a part goes up, which may take long on a slow line.
            self._reader, self._writer = (
                S3Store(
                    name,
                    prefix=prefix or None,
                    disable_bulk_delete=True,  # not every server has it
                    client_options={"allow_http": True, "timeout": "1h", "read_timeout": silence},
                    retry_config={"max_retries": 4, "retry_timeout": _RETRY_TIME},
                )
                for silence in ("20s", "20m")
            )

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """A failure stands for as long again as it took, so that a thousand streams need not each wait."""
        from obstore.exceptions import BaseError

        if (started := time.monotonic()) < self._refuses_until:
            raise UnreachableError(self._failure)
        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            found = (match[1] for pattern in _CAUSES if (match := re.search(pattern, str(error))))
            cause = next(found, "the request failed")
            if cause in ("NoSuchKey", "InvalidRange"):
                raise _AbsentError(cause) from None
            if not os.environ.get("AWS_ACCESS_KEY_ID"):
                cause += ", and AWS_ACCESS_KEY_ID is not set"
            self._failure = f"{self.url} cannot be reached ({cause})"
            self._refuses_until = 2 * time.monotonic() - started
            raise UnreachableError(self._failure) from None

    def list(self, folder: str = "", *, deep: bool = True) -> dict[str, Status]:
        with self._asking():
            found: Iterable[ObjectMeta] = (
                itertools.chain.from_iterable(self._reader.list(folder or None, chunk_size=1000))
                if deep
                else self._reader.list_with_delimiter(folder)["objects"]
            )
            return {each["path"]: _status(each) for each in found}

    def read(self, key: str, start: int, end: int) -> bytes:
        """Less, or nothing, if the object is short or missing."""
        with contextlib.suppress(_AbsentError), self._asking():
            return self._reader.get(key, options={"range": (start, end)}).bytes().to_bytes()
        return b""

    def put(self, key: str, pieces: Iterable[bytes]) -> int:
        """The object appears whole, or not at all. Returns its size."""
        rest, first = iter(pieces), bytearray()
        while len(first) <= _PART_SIZE and (piece := next(rest, None)) is not None:
            first += piece
        size = len(first)

        def counted() -> Iterator[bytes]:
            nonlocal size
            yield bytes(first)
            for piece in rest:
                size += len(piece)
                yield piece

        with self._asking():
            content = counted() if size > _PART_SIZE else bytes(first)
            self._writer.put(key, content, chunk_size=_PART_SIZE, max_concurrency=3)
        return size

    def delete(self, key: str) -> None:
        with contextlib.suppress(_AbsentError), self._asking():
            self._reader.delete(key)


def _status(found: "ObjectMeta") -> Status:
    written_ns = int(found["last_modified"].timestamp() * 1e9)
    return Status(found["size"], written_ns, written_ns)


@functools.cache
def bucket_at(url: str) -> Bucket:
    """One for each URL, so that its connections are used again."""
    return Bucket(url)
