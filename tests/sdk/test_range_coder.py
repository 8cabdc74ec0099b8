import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd.sdk import DamagedError, Odds, RangeCoder

# Plugins' archives depend on these bytes. They must never be changed.
FROZEN = "800e1a2c9bf939d0d095f6e71e81e9efac43160dbf6b1ac5bc31acb0a18dcef0"
FROZEN_SCRIPT = """
import sys, numpy as np
from streamd.sdk import Odds, RangeCoder
n, coder = np.arange(20_000), RangeCoder()
coder.code_array(Odds(np.ones((3, 70), int), step=24, limit=5000), n * n // 7 % 70 * (n % 5 > 2), n % 3)
coder.code(Odds([1, 0, (1 << 24) - 1]), 0)
coder.code_bits(n * 40503 % (1 << n % 25), n % 25)
coder.code_array(Odds([5, 1, 2]), n % 7 % 3)
sys.stdout.buffer.write(coder.finish())
"""


@pytest.mark.parametrize("path", ["", "baseline"])
def test_the_output_is_frozen(path):
    run = subprocess.run(
        [sys.executable, "-Pc", FROZEN_SCRIPT],
        env=os.environ | {"STREAMD_CPU": path},
        capture_output=True,
        check=True,
    )
    assert hashlib.sha256(run.stdout).hexdigest() == FROZEN


@given(st.integers(0, 1 << 32), st.integers(1, 300), st.integers(0, 200), st.sampled_from([0, 1, 500]))
def test_arrays_and_single_symbols_are_interchangeable(seed, symbols, count, step):
    rng = np.random.default_rng(seed)
    counts, contexts = rng.integers(0, 4, (5, symbols)), rng.integers(0, 5, count)
    message = rng.integers(0, symbols, count)
    counts[contexts, message] += 1
    counts[:, -1] += 1

    def odds():
        return Odds(np.asfortranarray(counts), step=step, limit=1000)

    def singly(coder, values):
        shared = odds()
        return [coder.code(shared, value, context) for value, context in zip(values, contexts, strict=True)]

    whole, single = RangeCoder(), RangeCoder()
    assert whole.code_array(odds(), message, contexts).tolist() == singly(single, message) == message.tolist()
    assert (payload := whole.finish()) == single.finish()
    assert RangeCoder(payload).code_array(odds(), 0, contexts).tolist() == message.tolist()
    assert singly(RangeCoder(payload), [0] * count) == message.tolist()


def test_the_size_is_the_entropy():
    counts = np.array([900, 90, 9, 1])
    message = np.random.default_rng(0).choice(4, 100_000, p=counts / 1000)
    (coder := RangeCoder()).code_array(Odds(counts), message)
    assert len(coder.finish()) == pytest.approx(-np.log2(counts[message] / 1000).sum() / 8, abs=2)


def test_bits_keep_the_shape_and_leave_their_argument_alone():
    values = np.arange(24, dtype=">u2").reshape(4, 6).T
    (coder := RangeCoder()).code_bits(values, 5)
    coder.code_bits((1 << 24) - 1, 24)
    decoder, zeros = RangeCoder(coder.finish()), np.zeros((6, 4), np.int64)
    assert decoder.code_bits(zeros, 5).tolist() == values.tolist()
    assert decoder.code_bits(0, 24) == (1 << 24) - 1
    assert not zeros.any()


@given(st.binary() | st.just(b"\xff" * 50))
def test_any_payload_decodes_to_symbols_that_have_counts(payload):
    odds = Odds([0, 3, 0, 1] + [0] * 40, step=7)
    assert set(RangeCoder(payload).code_array(odds, [0] * 300)) <= {1, 3}


@pytest.mark.parametrize(("symbol", "context"), [(3, 0), (-1, 0), (1, 0), (0, 1), (0, -1), (1 << 32, 0)])
def test_what_cannot_be_coded_is_refused_before_anything_is(symbol, context):
    coder = RangeCoder()
    with pytest.raises(ValueError, match="outside the odds"):
        coder.code_array(Odds([1, 0, 1]), [2, symbol], [0, context])
    assert coder.finish() == b""


def test_other_misuse_is_refused():
    for counts in ([], [0, 0], [2, -1], [1 << 24, 1], [[[1]]]):
        with pytest.raises(ValueError, match="counts"):
            Odds(counts)
    with pytest.raises(ValueError, match="limit"):
        Odds([1, 1], step=99, limit=100)
    with pytest.raises(TypeError, match="whole numbers"):
        Odds([0.5, 0.5])
    for value, width in [(4, 2), (-1, 8), (0, 25), (0, -1)]:
        with pytest.raises(ValueError, match="width"):
            RangeCoder().code_bits(value, width)
    with pytest.raises(DamagedError):
        RangeCoder(b"").code(Odds([1]), 0, context=1)
    (coder := RangeCoder()).finish()
    with pytest.raises(ValueError, match="finished"):
        coder.code(Odds([1]), 0)


def test_threads_that_share_a_coder_and_its_odds_take_turns():
    symbols = np.random.default_rng(0).integers(0, 256, 300_000)

    def payload(threads):
        coder, odds = RangeCoder(), Odds(np.ones(256, int), step=32)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: coder.code_array(odds, symbols), range(8)))
        return coder.finish()

    assert payload(4) == payload(1)


def test_importing_the_sdk_does_not_import_numpy():
    subprocess.run(
        [sys.executable, "-Pc", "import sys, streamd.sdk; sys.exit('numpy' in sys.modules)"], check=True
    )
