"""Seeds that stand for a broker's messages. In a case, `BORDER` follows each message."""

import base64
import itertools
import struct
from collections.abc import Iterator

from codec_seeds import Seed

import sensor_samples
import telemetry_samples
from streamd.sdk import MessageBatch

BORDER = b"\xb0\xde\n"


def batch_of(chunk: bytes) -> bytes:
    """Its topic changes after each message that ends with a zero."""
    *messages, rest = chunk.split(BORDER)
    if not messages:
        return chunk
    topics = itertools.accumulate((message.endswith(b"\0") for message in messages[:-1]), initial=0)
    ends = itertools.accumulate(len(message) + 1 for message in messages)
    return MessageBatch(b"\n".join([*messages, rest]), list(ends), [str(topic % 3) for topic in topics])


def seeds() -> Iterator[Seed]:
    signal = sensor_samples.walk(1000, 1, 9).astype("<i2").tobytes()
    stretches = [signal[at : at + 50] for at in range(0, len(signal), 50)]
    frames = telemetry_samples.payloads("cayenne", 40)
    for messages in [
        *(telemetry_samples.payloads(kind, 4) for kind in ("sparkplug", "cbor", "msgpack")),
        telemetry_samples.payloads("modbus", 40),
        frames,
        [b'{"data":"%s","raw":"%s"}' % (base64.b64encode(each), each.hex().encode()) for each in frames],
        [b"\x0a\x03\x81\x01\x05\x12\x08" + struct.pack("<2f", at, 1) for at in range(4)],
        [b"\x82\1\x58\x32" + each for each in stretches],
    ]:
        yield Seed(BORDER.join([*messages, b""]), {})
    yield Seed(BORDER.join(stretches[:4]), {"dtype": "int16"})
