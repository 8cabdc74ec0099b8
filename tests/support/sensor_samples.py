"""Made-up signals and telemetry."""

import datetime
import io
import json
import re
import wave

import numpy as np

START = datetime.datetime(2031, 2, 27, 23, 10)


def walk(rows, channels=1, step=1.0, seed=0):
    return np.random.default_rng(seed).normal(0, step, (rows, channels)).cumsum(0)


def beats(rows, noise=1.0, seed=0):
    """One jagged shape at uneven intervals."""
    rng = np.random.default_rng(seed)
    shape, signal, at = rng.normal(0, 300, 64), rng.normal(0, noise, rows + 64), 0
    while at < rows:
        signal[at : at + 64] += shape
        at += rng.integers(150, 250)
    return signal[:rows].round().astype("<i2")


def states(rows, counts):
    """Each channel leaps between so many values."""
    rng = np.random.default_rng(0)
    return np.stack([rng.choice(rng.integers(0, 1 << 30, count), rows) for count in counts], 1)


def wav(samples, width=2):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.shape[1], width, 8000, 0, "NONE", ""))
        writer.writeframes(samples.astype("<i4").reshape(-1, 1).view("u1")[:, :width].tobytes())
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def readings(rows, seed=0):
    """Each row's time, temperature, pressure and count."""
    values = walk(rows, 3, seed=seed) * (0.05, 0.4, 9) + (21, 1000, 4000)
    return [
        (START + datetime.timedelta(seconds=10 * row), f"{a:.2f}", f"{b:.1f}", f"{c:.0f}")
        for row, (a, b, c) in enumerate(values)
    ]


TITLES = ("time", "temp", "pressure", "count")


def table(rows, separator=",", end="\n", cell=str, date="%Y-%m-%d %H:%M:%S", seed=0):
    lines = [TITLES, *((time.strftime(date), *rest) for time, *rest in readings(rows, seed))]
    return "".join(separator.join(map(cell, line)) + end for line in lines).encode()


MINUS_SIGNS = {"U+2212": "\u2212{}", "trailing": "{}-", "brackets": "({})"}


def with_minus(text, name):
    return re.sub(
        r'(?<=[,"])-(\d,[\d.]+(?=")|[\d.e+-]+)',
        lambda found: MINUS_SIGNS[name].format(found[1]),
        text.decode(),
    ).encode()


def line_protocol(rows):
    return "".join(
        f'boiler,hall=7,unit=b\\ 2 temp={a},pressure={b},count={c}i,note="a, b=1" '
        f"{1_900_000_000 + 10 * row}000\n"
        for row, (_, a, b, c) in enumerate(readings(rows))
    ).encode()


def records(rows, seed=0):
    return [
        {"ts": 1_900_000_000 + 10 * row, "temp": float(a), "pressure": float(b), "count": int(c)}
        for row, (_, a, b, c) in enumerate(readings(rows, seed))
    ]


def json_lines(objects, **style):
    return "".join(json.dumps(each, **style) + "\n" for each in objects).encode()


def fleet(rows, devices, name="unit-{}".format):
    """Devices at far apart levels, which report in turn."""
    levels = walk(rows // devices, 2 * devices, 0.03).reshape(-1, devices, 2)
    levels += np.random.default_rng(1).uniform(0, 900, (devices, 2))
    return [
        {"ts": 1_900_000_000 + step, "device": name(device), "a": round(a, 2), "b": round(b, 2)}
        for step, row in enumerate(levels.tolist())
        for device, (a, b) in enumerate(row)
    ]


AWKWARD = b"\n".join(
    [
        b"\xef\xbb\xbfLogger 7;;",
        b"+1.50,-0.0,-0,007,.5,5.,1e5,1E+05,-2.5e-07,0.0e+00,1e-0,12345678901234567890123,9999999999999999999",
        b'"1,5","a ""b"" c",NaN,inf,,  3.25 ,21.5 \xc2\xb0C,temp=4.5,$3.10,12ab,1e400,"open',
        b"2031-02-29 10:00:00,2032-02-29T10:00:00.120+02:00,1/2/2007,13/2/07 9:05,1969-12-31",
        b"23:59:60,Feb  4 17:51:00",
        b'{"a":[1,2,[3,{"b":-4.50}]],"c":{"d":null,"e":"x\\"1"},"f":"2031-01-01T00:00:00Z"} trailing',
        b'{"wave":[' + b",".join(b"%d" % (n * n % 31) for n in range(40)) + b"]}\r",
        b'[{"n":"temp","v":1.5},{"v":2,"n":"hum"}]',
        b"[" * 300 + b"1",
        b'{"a":1,,"b"::2}}',
        b"0.30000000000000004,5.827000141143799,1.000000000000000056e-01,1e-310",
        b"\xe2\x88\x921.5,2-,(3.0),(4,5-6,\xe2\x88\x920,(0.0),+7-,-8-,1e-5-,(+9)",
        b"\0\xff\x80",
        b"",
    ]
)


def mixed_text(rows):
    floats = walk(rows, 3).tolist()
    long = "".join(
        f"{a!r},{float(np.float32(round(b, 2)))!r},{round(c * 16) * 0.0612:.6g}\n" for a, b, c in floats
    )
    return long.encode() + AWKWARD + json_lines(fleet(rows, 5)) + table(rows)


def packets(rows):
    """Records with fields of many types."""
    fields = [("at", "M8[ms]"), ("xyz", ">i2", 3), ("volts", "f4"), ("ok", "?"), ("tag", "S2"), ("iq", "c8")]
    array, values = np.zeros(rows, np.dtype(fields, align=True)), walk(rows, 4, 5).round()
    array["at"] = 1_900_000_000_000 + 20 * np.arange(rows)
    array["xyz"], array["volts"], array["ok"], array["tag"] = values[:, :3], values[:, 3] / 8, True, b"a7"
    return array


def prose(size, seed=0):
    rng = np.random.default_rng(seed)
    words = [bytes(rng.integers(97, 123, length, np.uint8)) for length in rng.integers(3, 12, 60)]
    return b"".join(words[word] + (b" " if word % 9 else b".\n") for word in rng.integers(0, 60, size // 4))[
        :size
    ]
