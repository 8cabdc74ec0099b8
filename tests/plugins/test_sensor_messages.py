"""Binary messages, encoded by other people's libraries."""

import base64
import itertools
import json
import math
import random
import struct

import cbor2
import msgpack
import numpy as np
import pytest
import zstandard
from google.protobuf import descriptor_pb2

import telemetry_samples
from streamd.codecs.message_fields import fields_of
from streamd.codecs.registry import Settings
from streamd.sdk import DamagedError, MessageBatch

BINARY_KINDS = ["sparkplug", "cbor", "msgpack", "modbus", "cayenne"]


def batch_of(messages, topics=None):
    ends = list(itertools.accumulate(len(message) + 1 for message in messages))
    return MessageBatch(b"\n".join([*messages, b""]), ends, topics or ["topic"] * len(messages))


def size_of(*batches, codec="sensor", level="default", **options):
    """It also checks that they come back."""
    chosen, options = Settings(codec, level, options).resolve(batches[0])
    encoder, decoder = chosen.encoder(options), chosen.decoder(options)
    payloads = [encoder.encode(batch).payload for batch in batches]
    assert [decoder.decode(each, len(batch)) for each, batch in zip(payloads, batches, strict=True)] == list(
        batches
    )
    return sum(map(len, payloads))


def walk(count=600, seed=0, step=3):
    return (2000 + np.random.default_rng(seed).integers(-step, step + 1, count).cumsum()).tolist()


def as_text(*columns):
    """What the same numbers cost as a table."""
    return size_of(batch_of([",".join(map(str, row)).encode() for row in zip(*columns, strict=True)]))


@pytest.mark.parametrize("kind", BINARY_KINDS)
def test_each_kind_is_chosen_and_far_smaller_than_zstd(kind):
    batch = batch_of(telemetry_samples.payloads(kind, 600))
    assert Settings().resolve(batch)[0].name == "sensor"
    assert size_of(batch) < 0.62 * len(zstandard.compress(batch, 19))


def whole_if_possible(value):
    return int(value) if value == int(value) else value


def packed_varints(*values):
    return descriptor_pb2.SourceCodeInfo.Location(path=values, leading_comments="x").SerializeToString()


SPELLINGS = {
    "cbor doubles": lambda a, b: cbor2.dumps({"a": a / 4, "b": b - 2000}),
    "cbor shortest floats": lambda a, b: cbor2.dumps({"a": a / 4, "b": b / 10}, canonical=True),
    "cbor from JavaScript": lambda a, b: cbor2.dumps([whole_if_possible(a / 4), {1: b}]),
    "cbor of unknown length": lambda a, b: cbor2.dumps({"a": [a, b]}, indefinite_containers=True),
    "cbor with wide integers": lambda a, b: b"\x82" + struct.pack(">BIBI", 0x1A, a, 0x3A, b),
    "cbor with numbers in text": lambda a, b: cbor2.dumps({"a": f"{a / 10} V", "b": cbor2.CBORTag(1, b)}),
    "msgpack singles": lambda a, b: msgpack.packb({"a": a / 10, "b": b - 2000}, use_single_float=True),
    "msgpack signed": lambda a, b: b"\x92" + struct.pack(">BhBq", 0xD1, a, 0xD3, b),
    "msgpack around a frame": lambda a, b: msgpack.packb({"raw": struct.pack("<hf", a, b / 8)}),
    "protobuf nested": lambda a, b: descriptor_pb2.DescriptorProto(
        name="pump", extension_range=[{"start": a - 1880, "end": 1}, {"start": b - 2000, "end": 2}]
    ).SerializeToString(),
    "protobuf packed": lambda a, b: packed_varints(a, b * 9),
    "base64 in JSON": lambda a, b: (
        b'{"frm_payload":"%s","port":1}' % base64.b64encode(struct.pack(">BhHh", 1, a, 7, b))
    ),
    "hex in JSON": lambda a, b: (
        b'{"data":"%s"}' % struct.pack("<Hhf", 0xABCD, a, b / 10).hex().upper().encode()
    ),
    "JSON that ends with a zero": lambda a, b: b'{"a":%d,"b":%d}\0' % (a - 1990, b),
    "little-endian frame": lambda a, b: struct.pack("<BHBf", 10, a, 7, b / 10),
    "Modbus TCP with swapped words": lambda a, b: (
        struct.pack(">HHHBBBH", 1, 0, 9, 1, 3, 6, a)
        + struct.pack(">f", b / 10)[2:]
        + struct.pack(">f", b / 10)[:2]
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_numbers_cost_what_they_do_as_text(spelling):
    columns = walk(), walk(seed=1)
    assert size_of(batch_of(list(map(SPELLINGS[spelling], *columns)))) < 1.1 * as_text(*columns) + 60


def test_a_frame_s_layout_is_learned_from_single_messages():
    columns = walk(), walk(seed=1)
    messages = list(map(SPELLINGS["little-endian frame"], *columns))
    assert size_of(*(batch_of([each]) for each in messages)) < 2 * as_text(*columns) + len(messages)


@pytest.mark.parametrize("step", [1, 600])
@pytest.mark.parametrize("encode", [msgpack.packb, lambda row: json.dumps(row).encode()])
def test_a_time_that_is_told_again_costs_little(encode, step):
    dice = random.Random(0)
    times = list(itertools.accumulate((dice.randrange(1 << 30) for _ in range(600)), initial=1 << 60))

    def size(*delays):
        messages = [encode([time + delay for delay in delays]) for time in times]
        return size_of(*(batch_of(messages[at : at + step]) for at in range(0, 600, step)))

    assert size(0, 0, 0, 0) < 1.03 * size(0) + 60


def test_close_numbers_come_back_in_any_spelling():
    dice = random.Random(0)
    forms = ["{:.0f}", "{:.3f}", "{!r}", "{:.9e}", "{:+020.1f}", '"{:,.2f}"', "{:.0f}00000", "{:g}"]
    for _ in range(150):
        level, spread = dice.choice([-1, 1]) * 10 ** dice.uniform(-9, 19), 10 ** dice.uniform(-12, -3)
        usual = dice.choices(forms, k=2)

        def row(value, usual=usual):
            spelled = [
                dice.choice(forms if dice.random() < 0.02 else usual[: column + 1]) for column in (0, 0, 1)
            ]
            return ",".join(form.format(value * (dice.random() > 0.01)) for form in spelled).encode()

        rows = [row(level * dice.gauss(1, spread)) for _ in range(60)]
        size_of(
            batch_of(rows[:1]),
            batch_of(rows[1:30]),
            batch_of(rows[30:]),
            level=dice.choice(["fast", "default"]),
        )


def test_a_bound_leaves_binary_messages_exact():
    size_of(batch_of([cbor2.dumps({"reading": f"a,{value / 100},b"}) for value in walk()]), error=0.5)


def test_each_topic_follows_its_own_values():
    devices = [[value + device**5 % 9973 for value in walk(40, device, 1)] for device in range(50)]
    topics = [f"meter/{device}" for device in range(50)]
    batches = [batch_of([msgpack.packb([each[at]]) for each in devices], topics) for at in range(40)]
    nameless = [MessageBatch(batch, batch.ends, ["meter"] * 50) for batch in batches]
    assert size_of(*batches) < 0.8 * size_of(*nameless)


@pytest.mark.parametrize("level", ["fast", "default"])
def test_any_messages_come_back(level):
    dice = random.Random(level)
    seeds = [each for kind in telemetry_samples.KINDS for each in telemetry_samples.payloads(kind, 3)]
    seeds += [spell(2001, 1999) for spell in SPELLINGS.values()]
    odd = [math.nan, math.inf, -0.0, 2**64 - 1, -(2**63), 2**63 - 1, 1e300, 5e-324, None, "", b"", [], {}]
    seeds += [
        cbor2.dumps([*odd, -(2**64)]),
        msgpack.packb(odd),
        b"",
        b"\n",
        b"\x81" * 5000,
        b"\x91" * 200 + b"\1",
    ]

    def changed(message):
        at = dice.randrange(len(message) + 1)
        return message[:at] + dice.randbytes(dice.randrange(3)) + message[at + dice.randrange(3) :]

    batches = [batch_of([msgpack.packb(list(range(70_000))), dice.randbytes(127_000), b"\x90"])]
    for seed in seeds:
        messages = [changed(seed) if dice.random() < 0.4 else seed for _ in range(40)] + dice.sample(seeds, 4)
        batch = batch_of(messages, [str(at // dice.choice([1, 20, 99])) for at in range(len(messages))])
        batches += [batch[:-1], b'{"cut":"', batch]
        assert all(isinstance(fields_of(each), dict | None) for each in messages)
    assert size_of(*batches[1:], batches[0], level=level) < sum(map(len, batches))


@pytest.mark.parametrize("options", [{}, {"dtype": "int16", "channels": 2}])
def test_the_line_feeds_do_not_shift_samples(options):
    time = np.arange(20_000)
    signal = np.stack([3000 * np.sin(time / 9), 500 * np.cos(time / 31)], 1).astype("<i2").tobytes()
    messages = [signal[at : at + 200] for at in range(0, len(signal), 200)]
    messages.insert(250, b"reset")
    whole = size_of(signal, dtype="int16", channels=2)
    assert size_of(batch_of(messages[:301]), batch_of(messages[301:]), **options) < 1.05 * whole


@pytest.mark.parametrize("size", [240, 4800])
@pytest.mark.parametrize(
    "wrap", [lambda at, data: struct.pack("<IB", at, 9) + data, lambda *both: cbor2.dumps(both)]
)
def test_a_signal_is_found_behind_a_header(wrap, size):
    signal = np.array([walk(16_000, seed, 20) for seed in range(3)], "<i2").T.tobytes()
    messages = [wrap(at, signal[at : at + size]) for at in range(0, len(signal), size)]
    assert size_of(batch_of(messages)) < 1.05 * size_of(signal, dtype="int16", channels=3)


def test_samples_in_messages_of_any_size_come_back():
    dice = random.Random(0)
    batch = batch_of([dice.randbytes(dice.randrange(9)) for _ in range(300)])
    size_of(batch, batch_of([b"", b""]), batch[:-2], b"abc", batch, dtype="int32")
    codec, options = Settings("sensor", options={"dtype": "int32"}).resolve(batch)
    with pytest.raises(DamagedError, match="do not fit"):
        codec.decoder(options).decode(codec.encoder(options).encode(batch).payload, len(batch) - 1)


@pytest.mark.parametrize("encode", [cbor2.dumps, msgpack.packb])
def test_fields_of_maps(encode):
    message = {"id": "a", "on": True, "x": None, "raw": b"\0", "at": {"t": -2.5, "n": [-300, 2**64 - 1]}}
    expected = {
        "id": "a",
        "on": True,
        "x": None,
        "raw": b"\0",
        "at.t": -2.5,
        "at.n.1": -300,
        "at.n.2": 2**64 - 1,
    }
    assert fields_of(encode(message)) == expected
    assert fields_of(encode([0] * 999)) == {str(number): 0 for number in range(1, 1000)}
    assert fields_of(encode([{"n": "co2", "v": 5}, {0: "light", 2: 7}])) == {"co2.v": 5, "light.v": 7}


def test_fields_of_protobuf_and_sparkplug():
    message = descriptor_pb2.DescriptorProto(name="pump", extension_range=[{"start": -1}, {"end": 300}])
    assert fields_of(message.SerializeToString()) == {"1": "pump", "5.1": -1, "5.2.2": 300}
    metrics = [
        {"name": "Motor/Temperature", "timestamp": 5, "datatype": 9, "float_value": 21.5},
        {"name": "Offset", "datatype": 2, "int_value": 2**32 - 7},
        {"name": "Count", "datatype": 7, "int_value": 2**32 - 7},
        {"alias": 7, "boolean_value": True},
    ]
    payload = telemetry_samples.sparkplug_payload_class()(timestamp=5, seq=0, metrics=metrics)
    expected = {
        "timestamp": 5,
        "Motor/Temperature": 21.5,
        "Offset": -7,
        "Count": 2**32 - 7,
        "alias 7": True,
        "seq": 0,
    }
    assert fields_of(payload.SerializeToString()) == expected


def test_fields_of_modbus_and_of_what_has_none():
    expected = {"unit": 17, "function": 3, "register.1": 0xAE41, "register.2": 0x5652, "register.3": 0x4340}
    assert fields_of(bytes.fromhex("110306AE415652434049AD")) == expected
    assert fields_of(bytes.fromhex("000100000009110306AE4156524340")) == expected
    assert [fields_of(each) for each in (b"", b"ON", '{"t":"2°"}'.encode(), b"\1\x67\0\xdd")] == [None] * 4
