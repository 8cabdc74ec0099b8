import base64
import itertools
import json
import random
import struct

import msgspec
import pytest

from streamd.sdk import LITTLE_ROOM, NO_ROOM, Arrival
from streamd_sensor import Sensor


class Feed:
    """One subject, which gets an arrival each second."""

    def __init__(self, lookout=None, silent_after=0, **options):
        self.lookout = lookout or Sensor().lookout(64 << 20)
        self.subject = self.lookout.subject()
        self.subject.configure(options, silent_after)
        self.offset = self.now = 0

    def send(self, pieces, are_messages=True, pause=1):
        findings = []
        for piece in pieces:
            piece += b"\n" * are_messages
            self.now += pause
            arrival = Arrival(self.subject, [piece], self.offset, self.now, are_messages)
            for _, found in self.lookout.look([arrival]):
                findings.append(msgspec.structs.replace(found, offset=self.offset + found.offset))
            self.offset += len(piece)
        return findings

    def silent(self, after):
        return [found for _, found in self.lookout.find_silent([self.subject], self.now + after)]


def temperatures(count=100, step_at=98, seed=0):
    dice = random.Random(seed)
    return [round(dice.gauss(20, 0.2) + 200 * (row >= step_at), 2) for row in range(count)]


def is_the_step(found):
    return 219 < found.value < 221 and 19 < found.usual[0] < 20 < found.usual[1] < 21


MESSAGES = {
    "number": (lambda row, t: b"%.2f" % t, "channel 1"),
    "with a unit": (lambda row, t: f"{t:.2f} °C".encode(), "channel 1"),
    "json": (lambda row, t: json.dumps({"seq": row, "state": "ON", "a": {"temp": t}}).encode(), "a.temp"),
    "indented": (lambda row, t: json.dumps({"ts": row, "temp": t}, indent=1).encode(), "temp"),
    "senml": (lambda row, t: json.dumps([{"n": "temp", "v": t, "t": row}]).encode(), "temp.v"),
    "line protocol": (lambda row, t: b"pump temp=%.2f,on=1i %d" % (t, 1_700_000_000 + row), "temp"),
    "messagepack": (lambda row, t: msgspec.msgpack.encode({"seq": row, "temp": t}), "temp"),
    "cbor": (lambda row, t: b"\xa1\x64temp\xfa" + struct.pack(">f", t), "temp"),
}


@pytest.mark.parametrize("form", MESSAGES)
@pytest.mark.parametrize("step_at", range(60, 64))
def test_the_first_message_of_a_step_raises_its_alert(form, step_at):
    write, channel = MESSAGES[form]
    messages = [write(row, value) for row, value in enumerate(temperatures(70, step_at))]
    feed = Feed()
    assert feed.send([b"online", *messages[:step_at]]) == []
    start = feed.offset
    [found] = feed.send(messages[step_at : step_at + 1])
    assert (found.channel, found.offset, found.measure, is_the_step(found)) == (
        channel,
        start,
        "reading",
        True,
    )
    assert feed.send(messages[step_at + 1 :]) == []


@pytest.mark.parametrize(
    ("opening", "separator", "point", "end"),
    [
        ("", ",", ".", "\n"),
        ("\ufeff", ";", ",", "\r\n"),
        ("Pump log\n\n", "\t", ".", "\n"),
        ("", ",", ".", "\r"),
    ],
)
@pytest.mark.parametrize("size", [7, 100, 100_000])
def test_a_table_may_be_cut_anywhere(opening, separator, point, end, size):
    rows = [("Time", "Row", "Temp")] + [
        (f"2026-01-01 10:{row // 60:02}:{row % 60:02}", str(row), f"{value:.2f}".replace(".", point))
        for row, value in enumerate(temperatures())
    ]
    text = (opening + "".join(separator.join(row) + end for row in rows)).encode()
    [found] = Feed().send((text[at : at + size] for at in range(0, len(text), size)), are_messages=False)
    assert (found.channel, is_the_step(found)) == ("Temp", True)
    assert text[found.offset :].startswith(b"2026-01-01 10:01:38")


@pytest.mark.parametrize(
    ("header", "line", "device"),
    [
        ("", "pump,site=a,unit=p{0} temp={1} 17000000{2:02}", "pump,site=a,unit=p7"),
        ("", '{{"deviceId":"p{0}","temp":{1},"trace":"m{0}x{2}"}}', "p7"),
        ("", '{{"temp":{1},"pump":"p{0}"}}', "p7"),
        ("id,temp\n", "{0},{1}", "7"),
        ("", "Pump {0},{1}", "7"),
    ],
)
def test_devices_that_share_a_stream_are_watched_apart(header, line, device):
    series = [temperatures(step_at=98 if unit == 7 else 100, seed=unit) for unit in range(10)]
    rows = [
        line.format(unit, f"{series[unit][row] + 50 * (unit - 7):.2f}", row) + "\n"
        for row in range(100)
        for unit in range(10)
    ]
    feed = Feed()
    [found] = feed.send([(header + "".join(rows)).encode()], are_messages=False)
    assert (found.device, is_the_step(found), feed.subject.coverage) == (device, True, (10, 0, None))


def test_arrivals_of_one_call_follow_each_other_and_a_gap_is_no_jump():
    feed = Feed()
    counter = [b"%d\n" % (1000 * row + row % 3) for row in range(100, 900)]
    parts = [(0, counter[:100]), (700, counter[100:101]), (4900, counter[700:]), (5600, [b"9999999\n"])]
    arrivals = [Arrival(feed.subject, [b"".join(lines)], offset, 0, False) for offset, lines in parts]
    assert [(index, found.measure) for index, found in feed.lookout.look(arrivals)] == [
        (3, "reading of steps")
    ]


def test_samples_keep_their_place_across_cuts_and_gaps():
    data = b"".join(struct.pack(">hh", 500, round(value * 10)) for value in temperatures(300, 290))
    feed = Feed(dtype="int16be", channels=2)
    feed.send([data[:101], data[101:403]], are_messages=False)
    feed.offset += 98
    [found] = feed.send([data[501:]], are_messages=False)
    assert (found.channel, found.offset, round(found.value, -2)) == ("channel 2", 290 * 4, 2200)


def test_a_setting_that_moves_by_its_last_digit_is_no_alert():
    assert Feed().send([b'{"battery":100}'] * 100 + [b'{"battery":99}'] * 9) == []
    assert [found.value for found in Feed().send([b"20.0"] * 100 + [b"220.0"])] == [220]


def test_a_fault_that_comes_again_is_an_alert_until_it_is_a_habit():
    values = [value + 200 * (row % 200 >= 150) for row, value in enumerate(temperatures(2000, 2000))]
    feed = Feed()
    found = {row: each for row, value in enumerate(values) for each in feed.send([b"%.2f" % value])}
    assert list(found) == [150, 350, 550, 750]
    assert all(219 < each.value < 221 and 15 < each.usual[0] < each.usual[1] < 25 for each in found.values())


@pytest.mark.parametrize(
    "line", [b'{"level":"info","msg":"done","ms":12,"size":7}\n', b"[10.30 16:49:06] 403 17 bytes\n"]
)
def test_the_numbers_of_a_log_are_no_readings(line):
    feed = Feed()
    feed.send([line * 20], are_messages=False)
    assert feed.subject.coverage == (0, 0, "no readings")


def test_a_row_of_totals_is_no_reading():
    rows = b"".join(b"2026-01-13 10:00:%02d,%.2f\n" % each for each in enumerate(temperatures(60)))
    found = Feed().send(
        [b"time,temp\n" + rows, b"Total,1200\n", b"2026-01-13 10:01:00,220\n"], are_messages=False
    )
    assert [each.value for each in found] == [220]


def test_what_is_not_watched_says_why():
    log, off, young = Feed(), Feed(anomaly_bits=0), Feed()
    log.send(
        [b"May 4 10:00:01 host sshd[77]: session opened for user root by uid 0\n"] * 9, are_messages=False
    )
    assert off.send(b"%.2f" % value for value in temperatures()) == []
    young.send([b"1.5"] * 9)
    assert [feed.subject.coverage for feed in (log, off, young)] == [
        (0, 0, "no readings"),
        (0, 0, "turned off"),
        (1, 1, None),
    ]


def test_short_of_memory_it_watches_less_and_takes_back_what_is_forgotten():
    lookout = Sensor().lookout(100_000)
    feeds = [Feed(lookout) for _ in range(40)]
    found = [len(feed.send(b"%.2f" % value for value in temperatures())) for feed in feeds]
    shortfalls = [feed.subject.coverage.shortfall for feed in feeds]
    assert [cause for cause, _ in itertools.groupby(shortfalls)] == [None, LITTLE_ROOM, NO_ROOM]
    assert found == [cause != NO_ROOM for cause in shortfalls]
    for feed in feeds[:-1]:
        lookout.forget(feed.subject)
    feeds[-1].silent(0)
    assert len(feeds[-1].send(b"%.2f" % value for value in temperatures())) == 1
    assert feeds[-1].subject.coverage == (1, 0, None)


def test_silence_is_one_event_and_so_is_its_end():
    feed = Feed()
    feed.send([b"OFF"] * 20, pause=15)
    assert feed.silent(70) == []
    assert [(found.kind, found.value, found.usual) for found in feed.silent(80)] == [("silent", 80, (0, 15))]
    assert feed.silent(9000) == []
    assert [(found.kind, found.value) for found in feed.send([b"OFF"], pause=86_400)] == [("resumed", 86_400)]
    assert len(feed.silent(400)) == 1  # the outage has not become usual


def test_a_rhythm_can_be_handed_to_a_later_lookout():
    feed, later = Feed(), Sensor().lookout(1 << 20)
    feed.send([b"OFF"] * 20, pause=15)
    feed.silent(0)
    subject = later.subject(feed.subject.usual_pause)
    later.look([Arrival(subject, (), 0, 1000, False)])
    assert [len(later.find_silent([subject], now)) for now in (1070, 1080)] == [0, 1]


def test_a_burst_has_no_rhythm_unless_a_limit_is_given():
    burst, limited = Feed(), Feed(silent_after=5)
    for feed in burst, limited:
        feed.send([b"1.5"] * 100, pause=0.001)
    assert (burst.silent(1e6), limited.silent(4), len(limited.silent(6))) == ([], [], 1)


def test_one_silent_device_is_named_but_not_each_in_an_outage():
    feed = Feed()
    feed.send([b"cpu,host=a load=1\ncpu,host=b load=2\ncpu,host=c load=2"] * 20)
    feed.send([b"cpu,host=a load=1\ncpu,host=c load=2"] * 40)
    assert [found.device for found in feed.silent(0)] == ["cpu,host=b"]
    assert [found.device for found in feed.silent(99)] == [None]


@pytest.mark.parametrize(
    ("write", "failed"),
    [
        (lambda t: str(t).encode(), "nan"),
        (lambda t: str(t).encode(), "unavailable"),
        (lambda t: json.dumps({"battery": 97, "temp": t}).encode(), None),
        (lambda t: msgspec.msgpack.encode({"temp": t}), float("nan")),
        (lambda t: f"2026-01-01 10:00:00,3.5,{t}".encode(), ""),
    ],
)
def test_a_channel_that_gives_no_more_numbers_raises_one_alert(write, failed):
    feed, healthy = Feed(), [*map(write, temperatures(60))]
    assert feed.send([*healthy, write(failed), *healthy[:5]]) == []
    [found] = feed.send([write(failed)] * 50)
    assert (found.kind, found.measure, found.value, found.usual) == ("anomaly", "missing", 10, (0, 1))
    assert found.message.endswith(": no number in the last 10 readings")


def test_a_channel_that_seldom_has_a_number_is_not_missed():
    values = [each for value in temperatures(60) for each in (value, *[None] * 20)]
    assert Feed().send(json.dumps({"temp": value}).encode() for value in values) == []


def test_frames_that_are_protobuf_by_chance_are_not_said_to_be_watched():
    feed = Feed()
    frames = [struct.pack("<f", value) for value in temperatures(300, step_at=300)]
    feed.send([b"\x08\x90\xa0\x41", *frames])
    assert feed.subject.coverage == (0, 0, "no readings")


@pytest.mark.parametrize(
    "label",
    [
        lambda row, t: {"frm_payload": base64.b64encode(struct.pack(">hh", 359, int(10 * t))).decode()},
        lambda row, t: {"occupancy": row % 2 == 0},
        lambda row, t: {"state": ["ON", "OFF"][row % 2]},
    ],
)
def test_payloads_and_switches_that_take_turns_name_no_devices(label):
    messages = [{"temp": t} | label(row, t) for row, t in enumerate(temperatures(400, step_at=398))]
    [found] = Feed().send(json.dumps(message).encode() for message in messages)
    assert (found.device, is_the_step(found)) == (None, True)
