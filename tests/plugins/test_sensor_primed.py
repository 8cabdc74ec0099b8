"""A primed model brings its shape and its bounds, but not the layout of its sample."""

import io
from pathlib import Path

import numpy as np
import pytest

import sensor_samples as samples
import streamd
from streamd.archive.reader import read_records
from streamd.archive.records import Chunk
from streamd.codecs.registry import codec_named, name_options, parse_options, versions_of
from streamd.sdk import StreamdError

GOLDEN = Path(__file__).parents[1] / "golden" / "format1" / "sensor"


@pytest.fixture
def trained(cli, tmp_path):
    def train(sample, error):
        (tmp_path / "sample").write_bytes(sample)
        cli("train", "sample", "-o", "model", "-O", f"error={error}")

        def restored(data):
            options = {"error": error, "segment_size": 9000}
            archive = streamd.compress(data, model=tmp_path / "model", options=options)
            return streamd.decompress(archive, model=tmp_path / "model")

        return restored

    return train


def stereo(rows):
    return samples.walk(rows, 2, 30, seed=rows).astype("<i2")


@pytest.mark.parametrize("rows", [1000, 6000])
def test_a_lossy_model_leaves_all_around_another_files_samples(trained, rows):
    restored = trained(samples.wav(stereo(3000)), 20)
    file, notes = samples.wav(stereo(rows)), b"LIST\xc6\0\0\0" + bytes(range(198))
    header = file[:36] + notes + file[36:44]
    after = restored(header + file[44:] + notes)
    assert (after[: len(header)], after[-len(notes) :]) == (header, notes)
    distances = np.abs(np.frombuffer(after[len(header) : -len(notes)], "<i2") - stereo(rows).ravel())
    assert distances.max() <= 20
    assert distances[-100:].any()


def test_a_lossy_model_refuses_samples_of_another_kind(trained):
    restored = trained(samples.wav(stereo(3000)), 20)
    with pytest.raises(StreamdError, match="needs dtype='f4'"):
        restored(samples.npy(stereo(500).astype("f4")))
    with pytest.raises(StreamdError, match="for WAV or NPY"):
        restored(samples.table(50))


def test_a_lossy_model_takes_names_and_refuses_columns_in_another_order(trained):
    rows = "".join(f"{a:.3f},{b:.3f}\n" for a, b in samples.walk(300, 2)).encode()
    restored, header = trained(b"kwh,temp\n" + rows, "temp:0.5"), b"Gain,1.234\n\nkwh,temp\n"
    after = restored(header + rows)
    assert after.startswith(header)
    distances = np.abs(
        np.subtract(*(np.loadtxt(text.splitlines(), delimiter=",") for text in (rows, after[len(header) :])))
    ).max(0)
    assert distances == pytest.approx([0, 0.4], rel=0.25)
    with pytest.raises(StreamdError, match=r"needs error='1:0\.5'"):
        restored(b"temp,kwh\n" + rows)


def test_a_lossy_model_refuses_a_time_in_the_place_of_a_measurement(trained):
    rows = "".join(f"{a:.3f},{b:.3f}\n" for a, b in samples.walk(300, 2)).encode()
    restored = trained(b"kwh,temp\n" + rows, 0.5)
    assert restored(b"in,out\n" + rows) != b"in,out\n" + rows
    with pytest.raises(StreamdError, match="column 1, which in this input is 'time'"):
        restored(b"time,temp\n" + rows)


@pytest.mark.parametrize("name", ["mixed-default", "table-fast", "drifting-text-default", "devices-default"])
def test_the_encoder_of_version_1_still_makes_its_payloads(name):
    """It must, for the primed models of that version."""
    header, *records = read_records(io.BytesIO((GOLDEN / f"{name}.smd").read_bytes()).read)
    codec = versions_of(codec_named("sensor"))[1]
    options = parse_options(codec, name_options(codec, header.options))
    decoder, encoder = codec.decoder(options), codec.encoder(options)
    chunk = next(record for record in records if isinstance(record, Chunk))
    assert encoder.encode(decoder.decode(chunk.payload, chunk.size)).payload == chunk.payload
