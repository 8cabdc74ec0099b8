"""Binary samples with no options cost about what they do when their layout is given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sensor_samples as samples
import streamd
from streamd.codecs.registry import Settings, codec_named
from streamd.sdk import StreamdError

SENSOR = codec_named("sensor")


def size(data, **options):
    archive = streamd.compress(data, codec="sensor", options=options)
    assert streamd.decompress(archive) == data
    return len(archive)


def found(head):
    return Settings("sensor").resolve(head)[1]


def signals(dtype, channels, rows=3000):
    levels = np.random.default_rng(1).normal(0, 1, channels)
    if np.dtype(dtype).itemsize == 1:
        return (samples.walk(rows, channels, 0.6) + 128 + 9 * levels).astype(dtype)
    values = samples.walk(rows, channels, 9) + 900 * levels + 32_768 * ("u" in dtype)
    return (values.round() / (100 if "f" in dtype else 1)).astype(dtype)


@pytest.mark.parametrize("channels", [1, 3, 8, 40])
@pytest.mark.parametrize("dtype", ["u1", "i2", ">i2", "u2", "i4", ">i4", "f4", ">f4", "f8", ">f8"])
def test_the_type_and_the_channels_are_found(dtype, channels):
    data = signals(dtype, channels).tobytes()
    assert 0 < SENSOR.suitability(data) < 1
    assert size(data) < 1.02 * size(data, dtype=dtype, channels=channels) + 40


@pytest.mark.parametrize(
    "header",
    [b"LOG", b"Logger 7, rate 250".ljust(333), b"\7\1".ljust(1027, b"\0"), samples.prose(50_001)],
    ids=["short", "spaces", "zeros", "long text"],
)
def test_a_header_of_any_length_may_come_first(header):
    data = header + signals(">i2", 5, 9000).tobytes()
    assert (found(data).dtype, found(data).channels) == (">i2", 5)
    assert size(data) < 1.02 * size(data, dtype=">i2", channels=5, start=len(header))


def test_channels_in_blocks_are_coded_as_one():
    blocks = signals("i2", 4, 10_000).reshape(-1, 250, 4).transpose(0, 2, 1)
    data = b"0".ljust(1280) + blocks.tobytes()
    assert (found(data).dtype, found(data).channels) == ("i2", 1)


@pytest.mark.parametrize("level", ["fast", "default"])
@pytest.mark.parametrize(("dtype", "header_size"), [("f8", 28), (">f4", 133), ("i2", 29), ("i4", 30)])
def test_packets_may_have_headers_that_shift_the_samples(dtype, header_size, level):
    values = signals(dtype, 1, 60_000)
    header = b"TDSm\x0e\0\0\0/'group'/'channel'".ljust(header_size, b"\0")
    data = b"".join(header + packet.tobytes() for packet in np.split(values, 30))
    archive = streamd.compress(data, codec="sensor", level=level, options={"chunk_size": 50_001})
    assert streamd.decompress(archive) == data
    assert len(archive) < 1.15 * len(streamd.compress(values, level=level))


def test_a_loggers_records_may_mix_types():
    records, values = np.zeros(4000, "u1,u4,i2,i2,f4"), samples.walk(4000, 3, 8)
    records["f0"], records["f1"] = 0xAA, 123_456 + 10 * np.arange(4000)
    records["f2"], records["f3"], records["f4"] = values[:, 0], values[:, 1], (values[:, 2] / 100).round(2)
    assert size(records.tobytes()) < 1.03 * size(records.tobytes(), dtype="u1,u4,i2,i2,f4")


def test_later_segments_keep_the_layout():
    data = b"odd" + signals("i4", 3, 20_000).tobytes()
    cut = {"chunk_size": 70_001, "segment_size": 70_001}
    assert size(data, **cut) < 1.01 * size(data, dtype="i4", channels=3, start=3, **cut)


def test_the_layout_counts_from_the_head_that_showed_it():
    data = signals("i4", 3).tobytes()
    first, later = SENSOR.encoder(found(data)), SENSOR.encoder(found(data))
    later.begin(1001, 1001)
    assert later.encode(data).payload == first.encode(data).payload


def test_a_table_with_a_run_of_nuls_is_still_a_table():
    table = samples.table(2000, ";")
    assert size(table[:900] + bytes(4096) + table[900:]) < 1.05 * size(table)


def test_noise_is_of_no_use():
    assert SENSOR.suitability(np.random.default_rng(0).bytes(50_000)) == 0


@pytest.mark.parametrize("header", [b"", samples.prose(9000)])
def test_a_layout_that_was_only_found_takes_no_bound(header):
    with pytest.raises(StreamdError, match="looks like -O dtype=float32be -O channels=3"):
        size(header + signals(">f4", 3).tobytes(), error=0.1)


def test_realigning_takes_no_bound():
    with pytest.raises(StreamdError, match="no `error`"):
        size(bytes(99), dtype="i2", realign=True, error=1)


@given(
    st.lists(st.binary(max_size=9), max_size=9), st.sampled_from(["i2", ">i4", "f4", "f8"]), st.integers(1, 3)
)
def test_any_gaps_come_back(gaps, dtype, channels):
    data = signals(dtype, channels, 300).tobytes().join(gaps)
    size(data, dtype=dtype, channels=channels, realign=True, chunk_size=5003)


@given(st.binary(min_size=1, max_size=70), st.integers(1, 300), st.binary(max_size=300))
def test_any_rows_come_back(row, count, tail):
    archive = streamd.compress(row * count + tail, codec="sensor", level="fast")
    assert streamd.decompress(archive) == row * count + tail
