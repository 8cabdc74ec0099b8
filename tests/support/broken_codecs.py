"""A sound codec, and others that each break one rule."""

import itertools
import threading
import zlib

from streamd.sdk import Codec, Coded, DamagedError, Decoder, Encoder, Event, Options, StreamdError


class ChainOptions(Options, frozen=True):
    effort: int = 1
    coarse: bool = False


class _Encoder(Encoder):
    def __init__(self, codec, options):
        self.codec, self.options, self.before = codec, options, b""

    def encode(self, chunk):
        coded = self.codec.encode(self, chunk)
        self.before = chunk if coded.restored is None else coded.restored
        return coded


class _Decoder(Decoder):
    def __init__(self, codec):
        self.codec, self.before = codec, b""

    def decode(self, payload, size):
        self.before = self.codec.decode(self, payload, size)
        return self.before


class Sound(Codec):
    """Deflate, with the chunk before as its dictionary. `coarse` turns odd digits even."""

    name, version, summary = "chain", 2, "for tests"
    COARSE = bytes.maketrans(b"13579", b"02468")

    def preset(self, level):
        return ChainOptions()

    def encoder(self, options):
        return _Encoder(self, options)

    def decoder(self, options):
        return _Decoder(self)

    def memory(self, options, size):
        return size + 1000

    def loss(self, options):
        return "odd digits" if options.coarse else None

    def tunable(self, options):
        return {"effort": range(1, 10)}

    def encode(self, state, chunk):
        restored = chunk.translate(self.COARSE) if state.options.coarse else None
        return Coded(self.deflate(state, restored or chunk), restored=restored)

    def deflate(self, state, data):
        stream = zlib.compressobj(state.options.effort, zdict=state.before)
        return stream.compress(data) + stream.flush()

    def decode(self, state, payload, size):
        try:
            return self.inflate(state, payload, size)
        except zlib.error as error:
            raise DamagedError(str(error)) from error

    def inflate(self, state, payload, size):
        return zlib.decompressobj(zdict=state.before).decompress(payload, size)


class Refits(Sound):
    def refitted(self, options, trained, head):
        if head.startswith(b"refused"):
            raise StreamdError("this input needs another model")
        return ChainOptions(effort=trained.effort, chunk_size=len(head) + 1)


class RefitsAway(Sound):
    def refitted(self, options, trained, head):
        return ChainOptions(effort=9)


class RefusesOwnModel(Sound):
    def refitted(self, options, trained, head):
        raise StreamdError("no model")


class NeedsAHead(Sound):
    def fitted(self, options, head):
        return ChainOptions(effort=1 + head[0] % 2)


class LossyPreset(Sound):
    def preset(self, level):
        return ChainOptions(coarse=level == "fast")


class UnstorableOptions(Sound):
    def preset(self, level):
        return ChainOptions(effort=None if level == "max" else 1)


class OwnAncestor(Sound):
    def earlier_versions(self):
        return [Sound()]


class WorkingMemoryWithSize(Sound):
    def working_memory(self, options, size):
        return size


class WorkingMemoryAsNumber(Sound):
    working_memory = 1000


class ForgetsWorkingMemory(Sound):
    def working_memory(self, options):
        pass


class BoundaryPastLimit(Sound):
    def boundary(self, data, limit):
        return data.rfind(b"\n") + 1


class RepeatedRecordEnds(Sound):
    def record_ends(self, data):
        return [len(data)] * 2


class DropsCarriageReturns(Sound):
    def encode(self, state, chunk):
        return super().encode(state, chunk.replace(b"\r", b""))


class TextOnly(Sound):
    def encode(self, state, chunk):
        return super().encode(state, chunk.decode().encode())


class EventOutside(Sound):
    def encode(self, state, chunk):
        return Coded(self.deflate(state, chunk), [Event("malformed", len(chunk) + 1, "")])


class SilentLoss(Sound):
    def encode(self, state, chunk):
        return Coded(self.deflate(state, chunk.lower()), restored=chunk.lower())


class WrongReconstruction(Sound):
    def encode(self, state, chunk):
        return Coded(super().encode(state, chunk).payload, restored=chunk)


class MovesBytes(Sound):
    by_lines = False

    def encode(self, state, chunk):
        restored = chunk.replace(b"\n", b"")
        return Coded(self.deflate(state, restored), restored=restored, by_lines=self.by_lines)


class DropsLines(MovesBytes):
    by_lines = True


class LosesTooMuch(Sound):
    COARSE = bytes.maketrans(b"13579", b"00000")


class FailsAtOneCut(Sound):
    def encode(self, state, chunk):
        return super().encode(state, chunk[:-1] if len(chunk) == 137 else chunk)


class HoldsBackShortChunks(Sound):
    def encode(self, state, chunk):
        return super().encode(state, chunk) if len(chunk) > 1 else Coded(b"")


class _Stamped(Sound):
    def encode(self, state, chunk):
        return Coded(self.deflate(state, chunk) + str(self.stamp()).encode())


class SharesState(_Stamped):
    calls = itertools.count()

    def stamp(self):
        return next(self.calls)


class DependsOnThread(_Stamped):
    def stamp(self):
        return threading.current_thread().name


class DependsOnHashSeed(_Stamped):
    def stamp(self):
        return hash("word")


class SkipsLessons(Sound):
    def decoder(self, options):
        decoder = super().decoder(options)
        decoder.learn = lambda lessons: None
        return decoder


class LeaksErrors(Sound):
    decode = Sound.inflate


class Explodes(Sound):
    def decode(self, state, payload, size):
        return super().decode(state, payload, 0)


class Hoards(Sound):
    def decoder(self, options):
        decoder = super().decoder(options)
        decoder.table = bytes(1 << 20)
        return decoder


class TunesLoss(Sound):
    def tunable(self, options):
        return {"coarse": (False, True)}


class TunesTooFar(Sound):
    def tunable(self, options):
        return {"effort": range(1, 11)}


class ReturnsBarePayload(Sound):
    def encoder(self, options):
        encoder = super().encoder(options)
        encoder.encode = zlib.compress
        return encoder
