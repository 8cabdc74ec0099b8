import hashlib
import io
import random

import msgspec
import numpy as np
import PIL.Image
import pytest
from matplotlib import cbook

from streamd.sdk import DamagedError, pack_varint
from streamd.sdk.testing import CHECKS, check_codec


def scene(height, width, planes=1, top=255, seed=0):
    """Slopes, stripes and noise, in integers alone."""
    y, x, plane = np.indices((height, width, planes))
    noise = np.frombuffer(random.Random(seed).randbytes(y.size), np.uint8).reshape(y.shape) % 4
    shades = (x * x + 2 * y * y) // 90 + 40 * ((x + 2 * y) // 9 % 2) * (y > height // 2) + 9 * plane + noise
    return np.minimum(shades * top // 250, top)


def frame(pixels, top=255, header=b"P%d\n%d %d\n%d\n"):
    height, width, planes = pixels.shape
    samples = pixels.astype(">u2" if top > 255 else "u1")
    return header % (5 if planes == 1 else 6, width, height, top) + samples.tobytes()


def code(codec, chunks, **changes):
    """The size of each payload, and what all decode to."""
    options = msgspec.structs.replace(codec.preset("default"), **changes)
    encoder, decoder = codec.encoder(options), codec.decoder(options)
    payloads = [encoder.encode(chunk).payload for chunk in chunks]
    return list(map(len, payloads)), b"".join(map(decoder.decode, payloads, map(len, chunks)))


def size(codec, data, **changes):
    [length], restored = code(codec, [data], **changes)
    assert restored == data
    return length


@pytest.mark.parametrize(
    ("level", "error", "checks"), [("default", 0, CHECKS), ("fast", 2, ["round_trips", "cuts", "priming"])]
)
def test_it_conforms(codec, level, error, checks):
    def is_close(sample, restored):
        return all(abs(a - b) <= error for a, b in zip(sample, restored, strict=True))

    stream = frame(scene(9, 10, 3)) + frame(scene(12, 30))
    check_codec(codec, [stream], level=level, options={"error": error}, is_close=is_close, checks=checks)


@pytest.mark.parametrize("error", [0, 1, 7, 65535])
@pytest.mark.parametrize(("planes", "top"), [(1, 255), (3, 100), (1, 65535), (3, 1023)])
def test_every_sample_is_within_the_error_wherever_the_chunks_are_cut(codec, planes, top, error):
    pixels = scene(30, 13, planes, top)
    pixels[20:] = np.random.default_rng(0).choice([0, top], pixels[20:].shape)
    data = frame(pixels, top)
    header = data[: len(data) - pixels.size * (1 + (top > 255))]
    _, restored = code(codec, [data[:5], data[5:-1], data[-1:] + data[:101], data[101:]], error=error)
    for each in (restored[: len(data)], restored[len(data) :]):
        assert each.startswith(header)
        samples = np.frombuffer(each.removeprefix(header), ">u2" if top > 255 else "u1").reshape(pixels.shape)
        assert np.abs(samples - pixels).max() <= error
        assert samples.max() <= top
        assert (samples != pixels).any() == bool(error)


@pytest.mark.parametrize(
    "header",
    [
        b"P%d %d %d %d ",
        b"P%d\r\n%d %d\r\n%d\r\n",
        b"P%d\n# camera 2\n%d\t%d\n\n%d\n",
        b"P%d\r%d %d\r%d\r",
        b"P%d \n%d %d \n%d \n",
    ],
)
def test_any_spelling_of_a_header_costs_only_its_bytes(codec, header):
    pixels = scene(24, 24, 3, 1023)
    assert size(codec, frame(pixels, 1023, header) + b"\n") < size(codec, frame(pixels, 1023)) + 20


def test_bits_that_a_camera_leaves_empty_cost_nothing(codec):
    pixels = scene(40, 40, top=4095)
    assert size(codec, frame(pixels * 16, 65535)) <= size(codec, frame(pixels, 4095)) + 2


def test_a_frame_is_predicted_from_the_one_before(codec):
    texture = np.random.default_rng(0).integers(0, 200, (48, 48, 1))
    sizes, _ = code(codec, [frame(texture + scene(48, 48, seed=seed) % 4) for seed in range(12)])
    assert sizes[-1] < sizes[0] / 2


def test_a_frame_that_was_broken_off_does_not_harm_the_next(codec):
    data = frame(scene(24, 24))
    stream = data[:300] + data + data
    assert codec.record_ends(stream) == [300, 300 + len(data), len(stream)]
    assert codec.boundary(stream, len(stream) - 1) == 300 + len(data)
    assert codec.boundary(data, 100) == 0
    assert code(codec, [stream], error=3)[1].count(data[:13]) == 3


def test_the_bound_holds_after_a_broken_frame_with_another_header(codec):
    pixels = scene(24, 24, top=65535)
    first, second = (frame(pixels, 65535, b"P%d\n# frame " + n + b"\n%d %d\n%d\n") for n in (b"1", b"2"))
    restored = code(codec, [first[:600] + second], error=3)[1][600:]
    start = len(second) - 2 * pixels.size
    assert restored[:start] == second[:start]
    assert np.abs(np.frombuffer(restored[start:], ">u2") - pixels.ravel()).max() == 3


@pytest.mark.parametrize("ending", [b" \n", b"\r\n"])
def test_a_frame_whose_header_may_end_in_two_places_is_kept_exactly(codec, ending):
    data = frame(scene(24, 24, top=65535), 65535, b"P%d\n%d %d\n%d" + ending)
    assert code(codec, [data], error=3)[1] == data


def test_only_bytes_outside_frames_are_reported(codec):
    data, encoder = frame(scene(8, 8)), codec.encoder(codec.preset("default"))
    assert not encoder.encode(data + b"\n" + data[:4]).events
    assert not encoder.encode(data[4:30]).events
    assert [event.offset for event in encoder.encode(data[30:] + b"P2 1 1 9 0\n").events] == [len(data) - 30]


def test_a_picture_larger_than_its_chunk_is_refused(codec):
    payload = b"".join(map(pack_varint, [1, 0, 1 << 20, 1 << 20, 3, 2, 1, 1, 255]))
    with pytest.raises(DamagedError, match="cannot be"):
        codec.decoder(codec.preset("default")).decode(payload, 1000)


def test_a_photograph_is_smaller_than_png_and_the_channel_helps(codec):
    with PIL.Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as whole:
        photo = whole.reduce(2)  # which averages JPEG's blocks out
    photo.save(png := io.BytesIO(), "PNG", optimize=True)
    photo.save(ppm := io.BytesIO(), "PPM")
    ours = size(codec, ppm.getvalue())
    assert ours < 0.85 * png.tell()
    assert ours < 0.995 * size(codec, ppm.getvalue(), units=0)


def test_the_command_gives_the_same_bytes_on_every_cpu(run):
    stream = (
        frame(scene(64, 80, 3)) + frame(scene(64, 80, 3, seed=1)) + frame(scene(40, 50, top=65535), 65535)
    )
    compress = ("-m", "streamd", "compress", "--codec", "image")
    archive = run(*compress, input=stream).stdout
    features = " ".join(np._core._multiarray_umath.__cpu_dispatch__)
    plain = {"NPY_DISABLE_CPU_FEATURES": features, "OPENBLAS_CORETYPE": "Nehalem", "STREAMD_CPU": "baseline"}
    assert run(*compress, input=stream, **plain).stdout == archive
    assert run("-m", "streamd", "decompress", input=archive, **plain).stdout == stream


@pytest.mark.parametrize(("error", "digest"), [(0, "ffc2cd3092c0ea0d"), (2, "e92da6c8c088b529")])
def test_payloads_are_those_of_version_1(codec, error, digest):
    encoder = codec.encoder(type(codec.preset("default"))(error=error))
    payload = encoder.encode(frame(scene(64, 80, 3)) + frame(scene(40, 50, top=65535), 65535)).payload
    assert hashlib.sha256(payload).hexdigest()[:16] == digest
