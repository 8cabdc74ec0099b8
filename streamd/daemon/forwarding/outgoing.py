"""One stream on its way to the central daemon."""

from collections.abc import Callable
from dataclasses import dataclass

from streamd.daemon.forwarding.wire import Elsewhere, Piece, Place
from streamd.sdk import StreamdError
from streamd.store.layout import ArchiveName
from streamd.store.storage import Storage


@dataclass(eq=False, slots=True)
class Outgoing:
    name: str
    storage: Storage
    place: Place
    """Where the receiver is thought to be."""
    synced: tuple[ArchiveName, int]
    """As in `OpenArchive`. Nothing else is sent, as recovery may cut it."""
    expired_to: Callable[[], int]
    is_confirmed: bool = False
    retry_at: float = 0

    @property
    def end(self) -> Place:
        latest, size = self.synced
        return Place(latest.number, size)

    @property
    def lag(self) -> tuple[int, int]:
        return self.end.number - self.place.number, self.end.byte - self.place.byte

    def next_piece(self, room: int) -> Piece:
        place, (name, size) = self.place, self.synced
        if not self.is_confirmed:
            return Piece(self.name, place, place.number)
        closed = self.storage.archives(self.name) if place.number < name.number else []
        earlier = next((found for found in closed if place.number <= found.number < name.number), None)
        name = earlier or name
        piece = Piece(self.name, place, name.number, name.offset)
        if name.number > place.number:
            piece.expired_to = self.expired_to()
        if earlier or size:
            with self.storage.open_existing(self.name, name) as file:
                size = file.size if earlier else size
                piece.data = file.read(max(min(room, size - piece.start), 0), piece.start)
            piece.closes = earlier is not None and piece.start + len(piece.data) == size
            if not (piece.data or piece.closes):
                raise StreamdError(f"{self.storage.place_of(self.name, name)} has been cut short")
        return piece

    def go_to(self, answer: Elsewhere) -> None:
        """Unless the receiver has something that this store never held."""
        is_ours = answer.place <= self.end
        if proof := answer.proof:
            for name in self.storage.archives(self.name):
                if name.number == proof.number:
                    with self.storage.open_existing(self.name, name) as file:
                        is_ours &= file.digest(proof.size) == proof.digest
        if not is_ours:
            raise StreamdError("the receiver has other archives for it, as when this store is from a backup")
        self.place = answer.place
