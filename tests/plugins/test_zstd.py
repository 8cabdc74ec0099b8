import io
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamd
from streamd.codecs.registry import codec_named
from streamd.sdk import LEVELS

ZSTD = codec_named("zstd")


@given(st.binary(), st.sampled_from(LEVELS[:2]), st.integers(1, 50))
def test_any_bytes_come_back(data, level, chunk_size):
    assert (
        streamd.decompress(
            streamd.compress(data, codec="zstd", level=level, options={"chunk_size": chunk_size})
        )
        == data
    )


@pytest.mark.parametrize("level", LEVELS)
def test_a_chunk_refers_to_those_before_it(level):
    message, file = random.Random(0).randbytes(5000), io.BytesIO()
    with streamd.open(file, "wb", level=level) as archive:
        for _ in range(10):
            archive.write(message)
            archive.flush()
    assert len(file.getvalue()) < 5500
    assert streamd.decompress(file.getvalue()) == message * 10


@pytest.mark.parametrize(("size", "fault"), [(100, "more"), (2 << 20, "less")])
def test_a_payload_of_another_size_than_its_chunk_is_refused(size, fault):
    options = ZSTD.preset("fast")
    payload = ZSTD.encoder(options).encode(bytes(1 << 20)).payload
    with pytest.raises(streamd.DamagedError, match=f"{fault} than its chunk"):
        ZSTD.decoder(options).decode(payload, size)
