import random

from streamd.sdk import Arrival
from streamd_sensor import Sensor


def test_a_leap_from_just_beyond_the_known_range_has_that_range_as_usual():
    dice, lookout = random.Random(0), Sensor().lookout(64 << 20)
    (subject := lookout.subject()).configure({}, 0)
    levels = [20 - 200 * (100 <= row < 110 or row > 202) + 3 * (row == 202) for row in range(260)]
    lines = b"".join(b"%.2f\n" % dice.gauss(level, 0.2) for level in levels)
    _, (_, again) = lookout.look([Arrival(subject, [lines], 0, 1, False)])
    assert 17 < again.usual[0] < 20 < again.usual[1] < 21
