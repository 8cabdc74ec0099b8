"""A codec that finds its records by its options."""

import copy
import io

import pytest

from broken_codecs import Sound
from streamd.archive.reader import decode, read_records, segment_codec
from streamd.archive.writer import Writer
from streamd.codecs import discovery
from streamd.codecs.registry import Settings
from streamd.sdk.testing import ConformanceError, check_codec


class Frames(Sound):
    """A frame has as many bytes as `effort` says."""

    frame_size = None

    def with_options(self, options):
        codec = copy.copy(self)
        codec.frame_size = options.effort
        return codec

    def boundary(self, data, limit):
        return min(len(data), limit) // self.frame_size * self.frame_size


@pytest.mark.parametrize("frame_size", [3, 7])
def test_chunks_are_cut_at_its_frames(monkeypatch, frame_size):
    monkeypatch.setattr(discovery, "find", lambda kind, name: discovery.Offer(Frames(), "frames"))
    archive, content = io.BytesIO(), bytes(range(210)) * 10
    with Writer(
        archive.write, Settings("chain", options={"effort": frame_size, "chunk_size": 100})
    ) as writer:
        writer.write(content)
    chunks = list(decode(read_records(io.BytesIO(archive.getvalue()).read)))
    assert b"".join(chunk.data for chunk in chunks) == content
    assert {chunk.size for chunk in chunks[:-1]} == {100 // frame_size * frame_size}
    assert segment_codec(chunks[0].header)[0].frame_size == frame_size


def test_the_kit_asks_the_codec_that_knows_them():
    check_codec(Frames(), [b"123456" * 50], options={"effort": 3}, checks=["records"])
    with pytest.raises(ConformanceError, match="ZeroDivision"):
        check_codec(Frames(), [b"123456" * 50], options={"effort": 0}, checks=["records"])
