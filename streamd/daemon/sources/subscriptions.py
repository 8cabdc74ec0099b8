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
    is_certain: bool = False


class Subscriptions:
    """`session` names the broker and the client."""

    def __init__(self, path: Path, session: str) -> None:
        self._path = path
        self._session = session
        self._note = _Note()

    def load(self) -> None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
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
        if self.lacking(topics) or self.unwanted(topics):
            is_same = self.expects_session and topics == self._note.topics
            changed_at = self._note.changed_at if is_same else time.time()
            self._save(_Note(self._session, topics, changed_at, is_certain=True))

    def note_cut(self, was_answered: bool) -> None:
        """A lost answer may have told of a new session, and a crashed broker has only its last save."""
        if self._note.is_certain and (
            not was_answered or time.time() - self._note.changed_at < _SAVED_SECONDS
        ):
            self._save(msgspec.structs.replace(self._note, is_certain=False))

    def _save(self, note: _Note) -> None:
        with files.whole_file(self._path, overwrite=True, mode=0o600, sync=True) as file:
            file.write(msgspec.json.encode(note))
        self._note = note
