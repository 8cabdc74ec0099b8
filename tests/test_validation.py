"""No message shows a regular expression."""

import pytest

import streamd
from streamd.daemon.config import load


@pytest.mark.parametrize(
    ("codec", "option", "wording"),
    [
        ("dna", "orders", "of a form like '"),
        ("sensor", "separator", "of a form like ','"),
        ("text", "weights", "of a form like '"),
    ],
)
def test_a_codecs_option(codec, option, wording):
    with pytest.raises(streamd.StreamdError, match=rf"{wording}.*{option}") as caught:
        streamd.compress(b"", codec=codec, options={option: "no such"})
    assert "\\" not in str(caught.value)


def test_the_daemons_config(tmp_path):
    (path := tmp_path / "c.toml").write_text(
        'store = "s"\n[[nats]]\nurl = "nats://localhost"\nstream = "a b"\n'
    )
    with pytest.raises(streamd.StreamdError, match=r"length are not allowed - at `nats\[0\].stream`"):
        load(path)


def test_a_plugins_command(cli):
    errors = cli("anomalies", "-", "-O", "separator=ab", input=b"1\n", code=1).stderr
    assert b"not allowed" in errors and b"regex" not in errors
