import pytest

import broken_codecs as broken
from streamd.sdk.testing import CHECKS, ConformanceError, check_codec

SAMPLES = [b"".join(b"Sensor %d reads %d\n" % (n % 7, n * n) for n in range(300))]


def within_one(sample, restored):
    return all(abs(a - b) <= 1 for a, b in zip(sample, restored, strict=True))


# The codec, whether its lossy mode is asked for, the check that must notice, and its message.
FAULTS = [
    (broken.WorkingMemoryWithSize, False, "signatures", r"'size'.*calls \w+.working_memory\(options\)"),
    (broken.WorkingMemoryAsNumber, False, "signatures", "not a callable"),
    (broken.ForgetsWorkingMemory, False, "memory", "NoneType"),
    (broken.LossyPreset, False, "declarations", "a preset is lossy"),
    (broken.UnstorableOptions, False, "declarations", "Expected `int`"),
    (broken.OwnAncestor, False, "declarations", "lower version"),
    (broken.NeedsAHead, False, "declarations", "IndexError.*only StreamdError"),
    (broken.BoundaryPastLimit, False, "records", "past its limit"),
    (broken.RepeatedRecordEnds, False, "records", "do not rise"),
    (broken.DropsCarriageReturns, False, "round_trips", "other bytes"),
    (broken.TextOnly, False, "round_trips", "UnicodeDecodeError"),
    (broken.ReturnsBarePayload, False, "round_trips", "must return a `Coded`"),
    (broken.EventOutside, False, "round_trips", "outside its chunk"),
    (broken.SilentLoss, False, "round_trips", "without a `loss`"),
    (broken.WrongReconstruction, True, "round_trips", "other bytes"),
    (broken.MovesBytes, True, "round_trips", "another length"),
    (broken.DropsLines, True, "round_trips", "fewer lines"),
    (broken.LosesTooMuch, True, "round_trips", "more is lost"),
    (broken.FailsAtOneCut, False, "cuts", "with 137 bytes"),
    (broken.HoldsBackShortChunks, False, "flushes", "other bytes"),
    (broken.SharesState, False, "determinism", "share their state"),
    (broken.DependsOnThread, False, "threads", "depends on the threads"),
    (broken.DependsOnHashSeed, False, "other_process", "hash seed"),
    (broken.SkipsLessons, False, "priming", "DamagedError"),
    (broken.RefitsAway, False, "priming", "does not fit.*`refitted`"),
    (broken.RefusesOwnModel, False, "priming", "no model"),
    (broken.LeaksErrors, False, "damaged_payloads", "only DamagedError"),
    (broken.Explodes, False, "damaged_payloads", "far more"),
    (broken.Hoards, False, "memory", "holds 10"),
    (broken.TunesLoss, False, "tunable_options", "changes what is lost"),
    (broken.TunesTooFar, False, "tunable_options", "effort=10"),
]


@pytest.mark.parametrize("coarse", [False, True])
def test_a_sound_codec_passes(coarse):
    check_codec(broken.Sound(), SAMPLES, options={"coarse": coarse}, is_close=within_one)


@pytest.mark.parametrize(("codec", "coarse", "check", "message"), FAULTS)
def test_a_broken_codec_fails(codec, coarse, check, message):
    with pytest.raises(ConformanceError, match=f"^{check}: .*{message}"):
        check_codec(codec(), SAMPLES, options={"coarse": coarse}, is_close=within_one, checks=[check])


def test_options_may_be_refitted_where_the_lessons_keep_their_payloads():
    check_codec(broken.Refits(), [*SAMPLES, b"refused\n"], checks=["declarations", "priming"])


def test_every_check_is_shown_to_fail():
    assert {check for _, _, check, _ in FAULTS} == set(CHECKS)


def test_nothing_passes_without_samples():
    with pytest.raises(ValueError, match="at least one sample"):
        check_codec(broken.Sound(), [])
