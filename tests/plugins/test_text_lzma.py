import lzma
import random

import pytest
from msgspec.structs import replace

import streamd
import text_samples
from streamd.codecs.primed import Coders
from streamd.codecs.registry import codec_named
from streamd.codecs.training import train
from streamd.sdk import DamagedError

TEXT = codec_named("text")
OPTIONS = replace(TEXT.preset("fast"), lzma=True)

RANDOM = random.Random(1)
CORNERS = [bytes(RANDOM.choices(b"\0\x3f", k=400)) for _ in range(60)]
MESH = b"".join(RANDOM.choices(CORNERS, k=300))
LOG = text_samples.log(800)


def test_binary_data_that_is_full_of_repeats_is_no_larger_than_by_xz():
    archive = streamd.compress(MESH, codec="text")
    assert streamd.decompress(archive) == MESH
    assert len(archive) < len(lzma.compress(MESH)) + 50  # the larger header


def test_the_coders_stay_in_step_whoever_wins():
    chunks = [MESH, b"short", LOG, MESH[:9000], LOG, LOG, LOG, MESH[::-1], LOG]
    encoder, decoder = TEXT.encoder(OPTIONS), TEXT.decoder(OPTIONS)
    payloads = [encoder.encode(chunk).payload for chunk in chunks]
    assert [payloads[at][0] for at in (0, 2, 7)] == [1, 0, 1]
    assert list(map(decoder.decode, payloads, map(len, chunks))) == chunks


def test_a_primed_model_may_hold_either_kind():
    coders = Coders(TEXT, OPTIONS, train(TEXT, OPTIONS, [MESH, LOG, b"short"]))
    payload = coders.encoder().encode(LOG[:999]).payload
    assert len(payload) < 30
    assert coders.decoder().decode(payload, 999) == LOG[:999]


def test_a_damaged_stream_is_refused():
    payload = TEXT.encoder(OPTIONS).encode(MESH).payload
    for damaged, size in [
        (payload[:-1], 0),
        (payload, 1),
        (payload, -1),
        (b"\2" + payload[1:], 0),
        (b"\1\7", 0),
    ]:
        with pytest.raises(DamagedError):
            TEXT.decoder(OPTIONS).decode(damaged, len(MESH) + size)


def test_text_does_not_race():
    assert not any(TEXT.preset_for("max", text).lzma for text in (LOG, LOG.decode().encode("utf-16")))
