"""Whatever arrives, the lookout for anomalies gives findings that lie within it and can be sent."""

import math
from pathlib import Path

import msgspec
from targets import Target

from streamd.sdk import Arrival
from streamd_sensor import Sensor

Case = tuple[bool, list[bytes]]

_REPEATS = 50  # so that the detectors get past learning, before the last piece
_SEEDS: list[Case] = [
    (True, [b"20.5", b"20.7", b"-1e300"]),
    (True, [b'{"device":"a","t":[1,2]}', b'{\n"device":7,"t":[1,3]\n}', b'{"device":"a","t":[900,2]}']),
    (True, [b"\x81\xa1t\x05", b"\x81\xa1t\xcd\xff\xff"]),
    (False, [b"id;time;temp\r\nPump 1;10:00;2,5\r", b"\nPump 2;10:01;2,6\r\n", b"Pump 2;10:02;900\r\n"]),
    (False, [b"cpu,host=a\\ b load=1i 17\ncpu,host=c load=2", b"", b"cpu,host=c load=900\n"]),
]


def _check(case: Case) -> None:
    are_messages, pieces = case
    lookout, offset = Sensor().lookout(200_000), 0
    subject = lookout.subject()
    subject.configure({}, 0)
    for time, piece in enumerate(pieces[:-1][:8] * _REPEATS + pieces[-1:]):
        data = piece + b"\n" * are_messages
        for _, finding in lookout.look([Arrival(subject, [data], offset, time, are_messages)]):
            assert finding.offset <= len(data)
            assert all(map(math.isfinite, [finding.value or 0, *(finding.usual or ())]))
            msgspec.json.encode(finding)
        offset += len(data)
    lookout.find_silent([subject], 1e6)
    lookout.forget(subject)
    assert subject.coverage.channels == 0


def lookout(_scratch: Path) -> Target:
    return Target(Case, lambda: _SEEDS, _check)
