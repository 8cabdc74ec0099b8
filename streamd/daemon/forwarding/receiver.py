"""The central side: checks the container's records and appends them. It runs no codec."""

import copy
import errno
import hmac
import os
import shutil
import threading
from pathlib import Path

import anyio

from streamd import files
from streamd.archive.archive_file import LocalFile
from streamd.archive.marks import MAX_MARKS_SIZE
from streamd.archive.records import MAX_BODY, Header, Marks, Parser
from streamd.codecs.attachments import Need, copy_path
from streamd.daemon.config import Config
from streamd.daemon.forwarding import wire
from streamd.daemon.forwarding.wire import Elsewhere, Failed, Lacking, Piece, Place, Receipt, Refusal
from streamd.daemon.journal.journal import Journal
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.daemon.journal.stream_table import TooManyStreamsError
from streamd.daemon.monitoring.health import Health, log
from streamd.sdk import DamagedError, StreamdError
from streamd.store import layout
from streamd.store.names import check_name, escape, is_under
from streamd.store.own_files import kept_secret, senders

UNWRITABLE = "forwarded data cannot be written"

_MAX_HELD = MAX_BODY + MAX_MARKS_SIZE
_MAX_DIGEST = 64
_RESERVE = 0.05


class Receiver:
    """A site's streams are under its name, which belongs to the first store that uses it."""

    def __init__(self, store: Path, journal: Journal, health: Health, store_id: str) -> None:
        self._store = store
        self._store_id = store_id
        self._journal = journal
        self._health = health
        # Backups leave this out, so that senders check what a restored store has.
        self._id = kept_secret(store / layout.OWN_FOLDER / "receiver")
        self._tokens: dict[str, bytes] = {}
        self._sites: dict[str, _Site] = {}

    def check(self, config: Config) -> None:
        claimed, wanted = set(senders(self._store)), {entry.name for entry in config.receive}
        for name in claimed - wanted:
            if any(is_under(prefix, name) for prefix in config.prefixes):
                raise StreamdError(f"the streams under {name!r} were forwarded here; set another `name`")
        for name in wanted - claimed:
            if self._journal.has_streams_under(name):
                raise StreamdError(f"the store has streams of its own under {name!r}; set another `name`")

    def reconfigure(self, config: Config) -> None:
        self._tokens = {entry.name: entry.token().encode() for entry in config.receive}

    def site_of(self, token: bytes) -> str | None:
        return next((site for site, own in self._tokens.items() if hmac.compare_digest(token, own)), None)

    async def receive(self, name: str, shipment: wire.Shipment) -> Receipt:
        """A `StreamdError` refuses all of it."""
        site = self._sites.setdefault(name, _Site(self._store, name))
        receipt = Receipt(wire.tag_of(self._store_id) + wire.tag_of(f"{self._id}/{name}"))
        streams: dict[int, Stream] = {}
        has_data = shipment.upload or any(piece.data for piece in shipment.pieces)
        try:
            if has_data:
                self._check_space()
            await anyio.to_thread.run_sync(site.claim, shipment.sender)
            self._journal.senders[name] = shipment.sender
            for index, piece in enumerate(shipment.pieces):
                try:
                    streams[index] = self._journal.stream(_name_at(name, piece.stream), received=True)
                except TooManyStreamsError as error:
                    receipt.refusals[index] = Failed(str(error), may_pass=True)
            await anyio.to_thread.run_sync(site.take, shipment, streams, receipt)
        except OSError as error:
            self._health.report(UNWRITABLE, name, error)
            raise
        finally:
            for stream in streams.values():
                stream.size, stream.crc = min(stream.size, stream.archived), None
                self._journal.archived(stream, {})
        if has_data:
            self._health.clear(UNWRITABLE, name)
        return receipt

    def _check_space(self) -> None:
        """Sites keep what is refused, so the last of the disk is for those sources that cannot."""
        disk = shutil.disk_usage(self._store)
        if disk.free < (reserve := min(self._journal.bounds.journal, int(disk.total * _RESERVE))):
            raise OSError(errno.ENOSPC, f"the store's disk has under {reserve} bytes free")


def _name_at(site: str, stream: str) -> str:
    name = f"{site}/{check_name(stream)}"
    try:
        return check_name(name)
    except StreamdError:  # it is too long now
        return escape(name)


class _Site:
    """Its methods run in threads. A sender that has reconnected may overtake its own earlier request."""

    def __init__(self, store: Path, name: str) -> None:
        self._store = store
        self._name = name
        self._lock = threading.Lock()
        self._held: dict[str, bytes] = {}
        """By stream, what has arrived after its last whole chunk."""

    def claim(self, sender: str) -> None:
        path = layout.senders_path(self._store) / self._name
        with self._lock:
            if not path.exists():
                files.make_private_folders(path.parent)
                with files.whole_file(path, overwrite=False, mode=0o600, sync=True) as file:
                    file.write(sender.encode())
            if path.read_bytes() != sender.encode():
                raise StreamdError(f"{self._name!r} belongs to another store; each needs its own `receive`")

    def take(self, shipment: wire.Shipment, streams: dict[int, Stream], receipt: Receipt) -> None:
        with self._lock:
            if shipment.upload:
                receipt.uploaded = self._take_upload(shipment.upload)
            for index, stream in streams.items():
                try:
                    refusal = self._take_piece(stream, shipment.pieces[index])
                except StreamdError as error:
                    log.error("forwarded data refused", stream=stream.name, cause=str(error))
                    refusal = Failed(str(error), may_pass=False)
                if refusal is not None:
                    receipt.refusals[index] = refusal

    def _take_piece(self, stream: Stream, piece: Piece) -> Refusal | None:
        archive, held = stream.archive, self._held.pop(stream.name, b"")
        if not archive.is_intact():  # the sender has it until it is closed here
            archive.path.unlink(missing_ok=True)
            archive = stream.archive = OpenArchive(self._store, stream.name, *archive.name[:2])
        if piece.after != (archive.name.number, archive.position.byte + len(held)):
            return Elsewhere(Place(archive.name.number, archive.position.byte), _proof(stream))
        if piece.number < piece.after.number:
            raise DamagedError("the piece is out of place")
        if piece.number > piece.after.number:
            log.warning("archives were not forwarded", stream=stream.name, up_to_offset=piece.offset)
            if (end := min(piece.expired_to, piece.offset)) > stream.archived:
                archive.storage.note_expired(stream.name, layout.ExpiredRange(stream.archived, end))
            archive.close() if end >= piece.offset and archive.is_open else archive.set_aside()
            held = b""
        if not piece.start and (piece.data or piece.number > piece.after.number):
            archive = stream.archive = OpenArchive(self._store, stream.name, piece.number, piece.offset)
        if (lacking := self._append(stream, held + piece.data)) is not None:
            return lacking
        if piece.closes:
            self._held.pop(stream.name, None)  # if the sender's is cut short, the audit finds that
            archive.set_aside()
        return None

    def _append(self, stream: Stream, data: bytes) -> Lacking | None:
        before = whole = stream.archive.position
        parser, offset = Parser(copy.copy(before)), before.offset
        for record in parser.feed(data):
            if isinstance(record, Header):
                if record.offset != offset:
                    raise DamagedError(f"a segment starts at offset {record.offset} instead of {offset}")
                for need in record.needs:
                    if not self._copy_of(need).is_file():
                        return Lacking(need)
            elif not isinstance(record, Marks):  # as in recovery, those count only with what follows
                whole, offset = copy.copy(parser.position), parser.position.offset
        if size := whole.byte - before.byte:
            stream.archive.append([data[:size]], whole)
            stream.meter.add_packed(whole.offset - before.offset, size)
        if len(data) - size > _MAX_HELD:
            raise DamagedError(f"no chunk ends within {_MAX_HELD} bytes")
        if size < len(data):
            if sum(map(len, self._held.values())) + len(data) - size > _MAX_HELD:
                self._held.clear()
            self._held[stream.name] = data[size:]
        return None

    def _copy_of(self, need: Need) -> Path:
        is_name = need.name not in ("", ".", "..") and not set(need.name) & {"/", "\0"}
        if not (is_name and len(need.name.encode()) < 256 and 0 < len(need.digest) <= _MAX_DIGEST):
            raise DamagedError(f"a {need.kind} has a name or a hash that is not valid")
        return copy_path(layout.attachments_path(self._store, self._name), need)

    def _take_upload(self, upload: wire.Upload) -> int | None:
        if (target := self._copy_of(upload.need)).is_file():
            return None
        files.make_private_folders(target.parent)
        partial = target.parent.with_name(f".{target.parent.name}")
        with files.opened(partial, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as descriptor:
            if (size := os.fstat(descriptor).st_size) != upload.start:
                return size
            with os.fdopen(descriptor, "ab", closefd=False) as file:
                size += file.write(upload.data)
            if upload.digest is None:
                return size
            os.fsync(descriptor)
        if _digest(partial) != upload.digest:
            partial.unlink()
            raise DamagedError(f"{upload.need} arrived damaged")
        partial.rename(target)
        files.sync_folder(target.parent)
        return None


def _digest(path: Path) -> bytes:
    with LocalFile(os.open(path, os.O_RDONLY)) as file:
        return file.digest()


def _proof(stream: Stream) -> wire.Proof | None:
    archive = stream.archive
    for name in archive.storage.archives(stream.name)[-1:]:
        with archive.storage.open_existing(stream.name, name) as file:
            size = archive.position.byte if name.is_open else file.size
            return wire.Proof(name.number, size, file.digest(size))
    return None
