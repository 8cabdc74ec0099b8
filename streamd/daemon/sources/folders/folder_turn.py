"""One turn's way through a folder: which files it takes, and from where on."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping

from streamd import files
from streamd.archive.marks import Replaced
from streamd.daemon.journal.feed import Cutter
from streamd.daemon.journal.file_states import FileState, Signature
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.birth import birth_ns
from streamd.daemon.sources.folders.changes import UNREADABLE, Change, Changes
from streamd.daemon.sources.folders.file_reader import FileReader, RewrittenError
from streamd.daemon.sources.folders.folder import Folder, repacked_from, rotated_from
from streamd.daemon.sources.folders.intake import Intake
from streamd.daemon.sources.folders.mate_sets import read_in_step
from streamd.daemon.sources.folders.moves import Move, record_move
from streamd.daemon.sources.folders.renames import Renames, Version
from streamd.files import natural_order
from streamd.gzip.recipes import RecipeFinder
from streamd.sdk import StreamdError
from streamd.store.journal_file import VANISHED

_MAX_FILES = 1000
_UNSUITED_SHARE = 0.8
_MAX_ROTATION_SECONDS = 300
_KEEP_UNPACKER_SIZE = 1 << 20  # a smaller .gz is cheaper to read again than to keep an unpacker for
_PIECE_SIZE = 1 << 20


class FolderTurn:
    """`quiet_at` tells when a file will have settled, if it changes no more.

    `sets` has the set that each waiting file of reads belongs to, which is empty if that is not due yet.
    """

    def __init__(
        self,
        stream: Stream,
        folder: Folder,
        health: Health,
        changes: Changes,
        recipes: RecipeFinder,
        quiet_at: Callable[[Change], float],
        cutter: Cutter,
        sets: Mapping[bytes, list[Change]],
    ) -> None:
        self.batch = Batch(stream, cutter.put)
        self._stream = stream
        self._folder = folder
        self._health = health
        self._changes = changes
        self._recipes = recipes
        self._quiet_at = quiet_at
        self._cutter = cutter
        self._sets = sets
        self._touched: dict[bytes, Change] = {}
        self._departed: list[tuple[Change, FileReader | None]] = []
        """Each with what its reader held before."""
        self._unsuited = 0
        self._missing, self._orphans = set(changes.missing), changes.orphans

    def run(self, opened: int | None) -> None:
        self._opened, self._renames = opened, Renames(self._folder, opened, self.batch, self._changes)
        changes, known = self._changes, self._stream.files
        if not self._take_departed():
            return
        self._follow_missing()
        # Known files go first: a new name may turn out to be one of them.
        for name in sorted(changes.pending, key=lambda name: (name not in known, natural_order(name))):
            if not self._has_room:
                break
            self._take_file(name)
        if self._take_departed():
            self._follow_missing()

    def undo(self) -> None:
        changes, now = self._changes, time.monotonic()
        for name, change in self._touched.items():
            change.reader, change.read, change.waiting_since = None, 0, change.waiting_since or now
            if changes.listing.get(name) == change.signature:
                changes.pending[name] = change
        for change, reader in self._departed:
            change.reader = reader
        taken = [change for change, _ in self._departed]
        changes.departed = taken + [change for change in changes.departed if change not in taken]
        changes.missing |= self._missing
        changes.orphans = self._orphans

    @property
    def _has_room(self) -> bool:
        count = len(self._touched) + len(self._departed)
        # Files for another codec are tried again each turn, so there must be few for each that is taken.
        return (
            self._cutter.has_room and count < _MAX_FILES and self._unsuited <= _UNSUITED_SHARE * (count + 4)
        )

    def _follow_missing(self) -> None:
        changes = self._changes
        while changes.missing:
            self._missing.add(name := changes.missing.pop())
            if name not in changes.listing and (version := self._renames.named(name)):
                self._renames.follow(version)
            self._take_heirs()

    def _take_heirs(self) -> None:
        while self._renames.heirs:
            self._changes.note_heir(self._opened, name := self._renames.heirs.pop())
            self._read_file(name)

    def _take_departed(self) -> bool:
        """Their bytes are older than those of any file with their names. Returns whether none is left."""
        departed = self._changes.departed
        while departed and self._has_room:
            change = departed[0]
            self._departed.append(
                (change, None if change.held or not change.reader else change.reader.copy())
            )
            try:
                is_saved = self._save(change)
            except (RewrittenError, OSError):
                is_saved = False
            if is_saved is None:
                break
            del departed[0]
            self._changes.missing.add(change.name)
            if not (is_saved or self._is_elsewhere(change)):
                path = os.fsdecode(self._folder.path_of(change.name))
                cause = f"it had {change.signature.size} bytes when it was last seen"
                self._health.lose(VANISHED, path, cause, file=self._folder.shown(change.name))
            self._take_heirs()
        return not departed

    def _save(self, change: Change) -> bool | None:
        """Returns whether all that was seen of a departed file is stored, or None if the turn is full."""
        name, renames, descriptor = (
            change.name,
            self._renames,
            change.held.descriptor if change.held else None,
        )
        if descriptor is None and change.reader is None:
            return False
        version, reader = self._resume(change, descriptor)
        if version and renames.is_in_place(version):
            return True  # it has only been renamed or packed, or was a copy
        if version is None and descriptor is not None and self._is_copy_of_truncated(change, descriptor):
            return True
        holder = renames.named(name)
        if version is None and not (holder and renames.is_in_place(holder)):
            renames.free(name)
            holder = None
        change.reader, reader.settled = reader, change.signature
        if not self._cutter.suits(
            reader.buffer, functools.partial(reader.fill, descriptor), is_new=not reader.offset
        ):
            return None
        intake = Intake(self.batch, self._folder, name, descriptor, reader, True, version and version.state)
        try:
            is_done = intake.read(self._cutter, change.arrived)
        finally:
            if intake.state:
                renames.remove(version) if version else None
                renames.put(
                    version := Version(version.name if version else None if holder else name, intake.state)
                )
        if holder and version and holder.name != version.name and renames.is_in_place(holder):
            self.batch.changes[name] = self.batch.restate(holder.state)  # the latest of its name
        if not is_done:
            return None
        if descriptor is None:
            self._changes.truncated.append((name, reader.head, reader.offset))
        if not (version and renames.follow(version)):
            intake.finish(self._health, None)
        return descriptor is not None or reader.read >= change.signature.size

    def _resume(self, change: Change, descriptor: int | None) -> tuple[Version | None, FileReader]:
        """The version that a departed file goes on from, and a reader after that."""
        kept, seen = change.reader, change.signature
        for version in self._renames.forerunners(change.name, seen.inode, seen.mtime_ns):
            if kept and kept.offset and kept.is_at(version.state.cursor) and not version.state.is_lost:
                return version, kept
            with contextlib.suppress(RewrittenError):
                reader = self._from_start(change, descriptor, kept)
                if not version.state.is_lost and reader.skip_stored(descriptor, version.state.cursor):
                    return version, reader
        return None, self._from_start(change, descriptor, kept)

    def _from_start(self, change: Change, descriptor: int | None, kept: FileReader | None) -> FileReader:
        if kept and not kept.offset and not kept.unpacker:
            return kept.copy()
        if descriptor is None:
            raise RewrittenError
        return FileReader(descriptor, change.name, self._folder)

    def _is_elsewhere(self, change: Change) -> bool:
        """Whether a file that could not be read was archived already, or lives on under another name."""
        seen, version = change.signature, self._renames.named(change.name)
        if version and (cursor := version.state.cursor).status == "whole" and not version.state.is_lost:
            has_all = cursor.gzip is not None or cursor.size >= seen.size
            if (cursor.mtime_ns, has_all) >= (seen.mtime_ns, True):
                return True
        if (seen.ctime_ns and not seen.size) or (
            version and not self._renames.is_in_place(version) and self._renames.follow(version)
        ):
            return True
        is_rotation = bool(rotated_from(change.name))  # its time may have been set back since
        return self._renames.has_rotation_of(change.name, lambda at: is_rotation or at >= seen.mtime_ns)

    def _is_copy_of_truncated(self, change: Change, descriptor: int) -> bool:
        """copytruncate's copy lacks the lines that came while it was made, and then is no heir."""
        logs = [] if self._folder.includes(change.name) else rotated_from(change.name)
        for head, size in (entry[1:] for entry in self._changes.truncated if entry[0] in logs):
            reader = FileReader(descriptor, change.name, self._folder)
            if head.startswith(reader.next_piece(descriptor, len(head))):
                while reader.offset < size and reader.next_piece(descriptor, _PIECE_SIZE):
                    pass
                return reader.offset < size
        return False

    def _may_be_heir(self, change: Change) -> bool:
        """While gzip or logrotate is still writing a file, the one that it comes from is there too."""
        name, listing = change.name, self._changes.listing
        is_recent = time.time() - change.arrived / 1e6 < _MAX_ROTATION_SECONDS
        sources = [*repacked_from(name), *(rotated_from(name) if is_recent else [])]
        return any(source in listing for source in sources)

    def _take_file(self, name: bytes) -> None:
        change, mates = self._changes.pending.get(name), self._sets.get(name)
        if mates == []:
            return
        if change and (change.waiting_since is not None or time.monotonic() >= self._quiet_at(change)):
            with contextlib.suppress(OSError):  # reading comes to that too
                for each in [*rotated_from(name), name]:
                    self._changes.look_at(self._opened, each)
            if self._take_departed():
                self._follow_missing()
                self._read_set(mates or [])
                self._read_file(name)

    def _read_set(self, mates: list[Change]) -> None:
        """Each file is read by itself afterwards, which takes what is left of it and comes to any error."""
        mates = [change for change in mates if self._changes.pending.get(change.name) is change]
        if len(mates) < 2 or not self._has_room:
            return
        with contextlib.suppress(OSError, RewrittenError), contextlib.ExitStack() as stack:
            members = []
            for change in mates:
                self._touched[change.name] = change
                descriptor = stack.enter_context(files.regular_file(self._opened, change.name))
                if intake := self._begin(change, descriptor):
                    members.append((intake, change))
                    stack.callback(self._note_progress, change, intake)
            if len(members) > 1:
                read_in_step(members, self._cutter)

    def _note_progress(self, change: Change, intake: Intake) -> None:
        if intake.state:
            self.batch.changes[change.name] = intake.state
        elif intake.replaces:  # it is still to be stored again
            del self.batch.changes[change.name]
        change.read = intake.reader.read if intake.reader.unpacker else intake.reader.offset

    def _read_file(self, name: bytes) -> None:
        changes = self._changes
        if (change := changes.pending.get(name)) is None or not self._has_room:
            return
        self._touched[name] = change
        try:
            with files.regular_file(self._opened, name) as descriptor:
                self._read(change, descriptor)
            self._health.clear(UNREADABLE, self._folder.shown(name))
        except (FileNotFoundError, RewrittenError):  # just now
            with contextlib.suppress(OSError):
                changes.look_at(self._opened, name)
            if changes.pending.get(name) is change:
                change.reader = None
        except (OSError, StreamdError) as error:
            change.reader, change.waiting_since, change.changed_at = None, None, time.monotonic()
            self._health.report(UNREADABLE, self._folder.shown(name), getattr(error, "strerror", error))

    def _begin(self, change: Change, descriptor: int) -> Intake | None:
        """None if the file is not for this turn."""
        name, found = change.name, Signature.of(os.fstat(descriptor))
        if found.inode != change.signature.inode or (
            change.reader and not change.reader.continues(descriptor)
        ):
            raise RewrittenError
        is_quiet = time.monotonic() >= self._quiet_at(change)
        settled = found if is_quiet and found == change.signature else None
        record_move(self.batch, self._folder, name, Move(self._folder, None))  # the name is in use again
        intake = self._intake(change, descriptor, settled)
        self._take_heirs()  # the older bytes come first
        if intake.state is None and not settled and self._may_be_heir(change):
            change.waiting_since = None
            return None
        if intake.state is None and self._is_copy_of_truncated(change, descriptor):
            self._changes.forget([name])
            return None
        change.reader = reader = intake.reader
        fill = functools.partial(reader.fill, descriptor)
        if not self._cutter.suits(reader.buffer, fill, is_new=not reader.offset):
            self._unsuited += 1
            change.waiting_since = change.waiting_since or time.monotonic()
            change.reader = reader if change.share else None
            return None
        return intake

    def _read(self, change: Change, descriptor: int) -> None:
        is_quiet = time.monotonic() >= self._quiet_at(change)
        if (intake := self._begin(change, descriptor)) is None:
            return
        name, reader, settled = change.name, intake.reader, intake.reader.settled
        try:
            is_done = intake.read(self._cutter, change.arrived)
            if is_done and settled:
                intake.record_recipe(self._recipes)
            if is_done and settled and Signature.of(os.fstat(descriptor)) == settled:
                intake.finish(self._health, settled)
                self._changes.pending.pop(name, None)
            elif is_done:
                change.waiting_since, change.share = None, None
                change.changed_at = time.monotonic() if is_quiet else change.changed_at
        finally:
            if intake.state:
                self.batch.changes[name] = intake.state
        change.read = reader.read if is_done or reader.unpacker else reader.offset
        if reader.damage or (reader.unpacker and is_done and reader.read < _KEEP_UNPACKER_SIZE):
            change.reader = None

    def _is_copy_of_erased(self, name: bytes, state: FileState, is_other_inode: bool) -> bool:
        """It starts as a version does that the store no longer has, and is not that version's own file."""
        end = self._stream.erased_to
        if end is None or state.first_offset >= end + (not state.cursor.size):
            return False
        return is_other_inode or bool(
            state.settled and birth_ns(self._folder.shown(name)) > state.settled.ctime_ns
        )

    def _intake(self, change: Change, descriptor: int, settled: Signature | None) -> Intake:
        """With a reader after the version that the file goes on from, or else at its start."""
        name, inode, renames = change.name, change.signature.inode, self._renames
        # A file that has settled is read again from its start, which shows any change in its middle.
        kept = change.reader if change.reader and settled in (None, change.reader.settled) else None

        def intake(reader: FileReader, state: FileState | None, replaces: Replaced | None = None) -> Intake:
            reader.settled = settled
            return Intake(self.batch, self._folder, name, descriptor, reader, False, state, replaces)

        def resumed(state: FileState) -> Intake | None:
            cursor = state.cursor
            reader = (
                kept
                if kept and kept.offset and kept.is_at(cursor)
                else self._from_start(change, descriptor, kept)
            )
            if (cursor.size and reader.gzip != cursor.gzip) or not reader.skip_stored(descriptor, cursor):
                return None
            if not state.is_lost:
                return intake(reader, state)
            log.info("file stored again", file=self._folder.shown(name))
            self.batch.changes[name] = None
            replaced = Replaced(cursor.version, state.first_offset, cursor.size)
            return intake(self._from_start(change, descriptor, None), None, replaced)

        if own := renames.named(name):
            is_other_inode = own.state.inode not in (0, inode)
            is_blank = is_other_inode and not own.state.cursor.size and bool(rotated_from(name))
            if not (is_other_inode and renames.follow(own)):
                if not is_blank and (found := resumed(own.state)):
                    if not self._is_copy_of_erased(name, own.state, is_other_inode):
                        return found
                    renames.remove(own)
                    return intake(self._from_start(change, descriptor, None), None)
                if not renames.free(name) and own.state.cursor.size:
                    status = own.state.cursor.status
                    log.warning("file rewritten", file=self._folder.shown(name), earlier_version=status)
        if (renames.named(name) or renames.claim(name, descriptor, inode)) and (own := renames.named(name)):
            if found := resumed(own.state):
                return found
            raise RewrittenError
        return intake(self._from_start(change, descriptor, kept), None)
