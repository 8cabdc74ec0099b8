import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats, integers

from streamd_sensor.anomalies import KINDS, LEAST_READINGS, frame_starts, judge


def noise(count=6000, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def events(values, normal=()):
    verdicts = judge(values, normal)
    return verdicts["index"][verdicts["event"]].tolist()


def changed(values, start, end, change):
    values = values.astype(float)
    values[start:end] = change(values[start:end])
    return values


def heartbeats(count, odd):
    """Uneven beats on a wandering baseline, and where the odd one starts. It is wide, but no taller."""
    random, time = np.random.default_rng(1), np.arange(320)

    def wave(centre, width):
        return np.exp(-(((time - centre) / width) ** 2))

    usual = 0.12 * wave(30, 10) + wave(80, 4) - 0.2 * wave(90, 4) + 0.25 * wave(180, 22)
    wide = 0.9 * wave(80, 16) - 0.4 * wave(190, 30)
    beats = [(wide if i == odd else usual)[: random.integers(270, 310)] for i in range(count)]
    signal = np.concatenate(beats)
    return signal + 0.015 * noise(len(signal)) + 0.04 * np.sin(np.arange(len(signal)) / 230), sum(
        map(len, beats[:odd])
    )


def knocks(count):
    """A bearing's rings, one for each pass of the fault."""
    ring = 4 * np.exp(-np.arange(74) / 12) * np.sin(1.8 * np.arange(74))
    return np.resize(ring, count)


@pytest.mark.parametrize(
    ("change", "length", "delay"),
    [
        pytest.param(lambda x: x + 12, 1, 4, id="spike"),
        pytest.param(lambda x: x + 2, 1000, 260, id="shift"),
        pytest.param(lambda x: x * 2.5, 1000, 260, id="louder"),
        pytest.param(lambda x: x * 0, 1000, 260, id="stuck"),
        pytest.param(lambda x: np.convolve(x, [0.5] * 4, "same"), 1000, 520, id="duller"),
        pytest.param(lambda x: x + knocks(len(x)), 1000, 520, id="knocks"),
    ],
)
def test_a_change_is_found_soon_and_nothing_before_it(change, length, delay):
    found = events(changed(noise(12_000), 10_000, 10_000 + length, change))
    assert 10_000 <= found[0] < 10_000 + delay
    assert len(found) <= 4


@pytest.mark.parametrize("count", range(3000, 3004))
def test_the_last_sample_is_judged(count):
    assert events(np.append(noise(count), 12)) == [count]


def test_one_odd_heartbeat_is_found():
    signal, start = heartbeats(80, odd=70)
    found = [at for at in events(signal) if at > 3000]  # the first ten beats are all news
    assert [start <= at < start + 600 for at in found].count(True) == 1
    assert len(found) <= 2


def test_steady_noise_is_quiet():
    assert sum(len(events(noise(5000, seed))) for seed in range(100)) <= 6
    assert len(events(noise(1_000_000))) <= 4


def test_a_flickering_last_digit_is_no_event_after_the_first():
    assert len(events(21.5 + 0.1 * np.round(noise(50_000) / 4))) <= 1


@pytest.mark.parametrize("steady", [np.full(9000, 7.0), 1.7e9 + np.arange(9000) / 1000, np.full(99, np.nan)])
def test_what_never_changes_has_no_events(steady):
    assert events(steady) == []


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1e-3, 1e9), (-1, 0)])
def test_unit_and_offset_do_not_matter(unit, offset):
    signal = changed(noise(), 5000, 5001, lambda x: 12)
    assert events(signal * unit + offset) == events(signal) == [5003]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_counter_is_judged_by_its_rate_through_wraps_and_gaps(direction):
    steps = np.random.default_rng(2).poisson(50, 6000)
    readings = direction * (changed(steps, 5000, 5100, lambda x: 0).cumsum() % 65536)
    readings[3000:3200] = np.nan
    assert [5000 <= at < 5020 for at in events(readings)] == [True]


def test_missing_values_are_stepped_over():
    signal = changed(noise(), 5000, 5001, lambda x: 12)
    signal[1::3], signal[2000:2500], signal[3000] = np.nan, np.nan, np.inf
    verdicts = judge(signal)
    (start,), (end,) = frame_starts(verdicts)[verdicts["event"]], verdicts["index"][verdicts["event"]]
    assert start <= 5000 <= end < start + 8


@pytest.mark.parametrize("wild", [-9999, 1e300])
def test_a_wild_reading_does_not_hide_what_follows(wild):
    signal = changed(noise(), 5000, 5020, lambda x: x + 15)
    signal[0] = signal[1000] = wild
    found = events(signal)
    assert (found[0], found[-1]) == (1003, 5003)


@pytest.mark.parametrize("glitch", [65535, 9.9e37])
def test_a_glitch_does_not_hide_a_later_spike_on_its_own_side(glitch):
    signal = noise()
    signal[[100, 3000]] = glitch, 15
    assert events(signal) == [103, 3003]


def test_an_incident_is_news_again_after_a_long_time():
    signal = noise(200_000)
    signal[[2000, 4000, 190_000]] = 12
    assert events(signal) == [2003, 190_003]


def test_a_trained_detector_needs_no_warm_up_and_never_gets_used_to_a_fault():
    signal = noise(seed=3)
    signal[10::1500] = 12
    assert [at // 100 for at in events(signal, normal=noise())] == [0, 15, 30, 45]
    assert len(events(signal)) <= 2


def test_a_trained_detector_knows_the_normal_level():
    assert events(np.full(99, 8.0), normal=np.full(LEAST_READINGS, 7.0)) == [4]
    assert events(np.full(99, 7.0), normal=np.full(LEAST_READINGS, 7.0)) == []


def test_scores_start_at_the_stated_length():
    assert judge(noise(LEAST_READINGS))["score"].any()
    assert not judge(noise(LEAST_READINGS - 1))["score"].any()


def test_the_forecast_learns_a_rhythm_of_kinds():
    verdicts = judge(np.resize([0] * 12 + [50] * 12, 30_000))[-2000:]
    shortest = verdicts[verdicts["length"] == 4]
    assert {KINDS[kind] for kind in shortest["kind"]} == {"repeat", "back"}
    assert shortest["chances"][np.arange(len(shortest)), shortest["kind"]].min() > 0.7


@given(integers(0, 2250))
def test_no_verdict_depends_on_what_comes_later(frames):
    signal = changed(noise(9000), 7000, 9000, lambda x: x * 1e6)
    whole = judge(signal)
    np.testing.assert_array_equal(judge(signal[: 4 * frames]), whole[whole["index"] < 4 * frames])


@given(arrays(np.float64, integers(0, 400), elements=floats()), integers(0, 3000))
def test_any_values_get_finite_scores_and_true_chances(pattern, trained):
    values = np.resize(pattern, 6000)
    verdicts = judge(values[trained:], values[:trained])
    assert np.isfinite(verdicts["score"]).all()
    assert (verdicts["score"] >= 0).all()
    assert (verdicts["chances"] > 0).all()
    np.testing.assert_allclose(verdicts["chances"].sum(axis=1), 1, rtol=1e-5)


def test_the_ventricular_beat_of_a_real_ecg_scores_highest_once_the_rhythm_is_known(corpus):
    for lead in np.fromfile(corpus / "sensor/ecg_mitbih100_2ch.i16", "<i2").reshape(-1, 2).T:
        verdicts = judge(lead)
        found = verdicts[verdicts["event"]]
        # The first beats are all news, and the record's last sample is a jump.
        later = found[(found["index"] > 3000) & (found["index"] < len(lead) - 1)]
        assert abs(int(later["index"][later["score"].argmax()]) - 546_792) < 100  # PhysioNet's annotation
        assert len(found) < 20
