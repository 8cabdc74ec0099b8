"""Remembers what an MQTT session has subscribed to, which a broker cannot be asked.

Subscribing again would bring every retained message again, so that is done only where the broker may have
lost a subscription.
"""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from streamd import files

_SAVED_SECONDS = 3600  # by default, Mosquitto saves its sessions each half hour


class _Note(msgspec.Struct):
    session: str = ""
    topics: list[str] = []
    changed_at: float = 0
    """When topics were added to a session that had others. A broker that crashes may go back before that."""
    is_certain: bool = False

    @property
    def is_saved(self) -> bool:
        return time.time() - self.changed_at >= _SAVED_SECONDS


class Subscriptions:
    """`session` names the broker and the client."""

    def __init__(self, path: Path, session: str) -> None:
        self._path = path
        self._session = session
        self._note = _Note()

    def load(self) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._note = msgspec.json.decode(self._path.read_bytes(), type=_Note)

    @property
    def expects_session(self) -> bool:
        return self._note.session == self._session and bool(self._note.topics)

    def lacking(self, wanted: Sequence[str]) -> list[str]:
        note = self._note
        held = note.topics if note.is_certain and note.session == self._session else []
        return [topic for topic in wanted if topic not in held]

    def unwanted(self, wanted: Sequence[str]) -> list[str]:
        return [topic for topic in self._note.topics if topic not in wanted]

    def hold(self, topics: list[str]) -> None:
        """The session has just these."""
        note = self._note
        if not (self.expects_session and set(topics) <= set(note.topics)):
            note = _Note(self._session, changed_at=time.time() if note.topics else 0)
        self._save(msgspec.structs.replace(note, topics=topics, is_certain=note.is_certain or note.is_saved))

    def note_end(self, is_orderly: bool) -> None:
        """Of a connection that has had its subscriptions."""
        if is_orderly or self._note.is_saved:
            self._save(msgspec.structs.replace(self._note, is_certain=True))

    def doubt(self) -> None:
        """An answer that never came may have told of a new session."""
        self._save(msgspec.structs.replace(self._note, is_certain=False))

    def _save(self, note: _Note) -> None:
        before, self._note = self._note, note  # it holds even if the disk is full
        if note != before:
            with files.whole_file(self._path, overwrite=True, mode=0o600, sync=True) as file:
                file.write(msgspec.json.encode(note))
