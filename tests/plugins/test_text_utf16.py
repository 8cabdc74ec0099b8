"""UTF-16 costs what the same text does in UTF-8, and whatever poses as UTF-16 still comes back."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import streamd
import text_samples as samples
from streamd.codecs.registry import codec_named
from streamd.sdk import DamagedError
from streamd.sdk.testing import check_codec
from streamd_text.options import PRESETS

TEXT = codec_named("text")
OPTIONS = replace(PRESETS["fast"], encoding="utf-16-le")
PROSE = samples.words(3000, "的一是不了人我在有他这中大来上国个到说们\U00020000")

either_order = pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])


@either_order
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("text", [PROSE, samples.CYRILLIC, samples.log(300).decode()], ids=range(3))
def test_it_is_chosen_by_its_content_and_as_small_as_utf8(text, mark, encoding):
    wide, options = (mark + text).encode(encoding), {"chunk_size": 4001, "segment_size": 1 << 20}
    archive = streamd.compress(wide, level="fast", options=options)
    assert streamd.decompress(archive) == wide
    narrow = streamd.compress(text.encode(), codec="text", level="fast", options=options)
    assert len(archive) < 1.02 * len(narrow) + 120


@pytest.mark.parametrize(
    "data",
    [
        samples.log(100).replace(b"\n", b"\n\0"),
        b"an even record ok\n\0\0" * 100,
        samples.CYRILLIC.encode("utf-32"),
        b"".join((n % 40).to_bytes(2, "little") for n in range(4000)),
    ],
    ids=["lines that end in zeros", "records", "UTF-32", "samples"],
)
def test_other_data_with_zeros_is_not_taken_for_it(data):
    assert TEXT.preset_for("default", data).encoding == ""


@either_order
@given(chunks=st.lists(st.lists(st.sampled_from(b"\0\0a\xd8\xdc\xff"), min_size=1).map(bytes), min_size=1))
def test_lone_surrogates_and_halves_of_units_come_back(encoding, chunks):
    options = replace(OPTIONS, encoding=encoding)
    encoder, decoder = TEXT.encoder(options), TEXT.decoder(options)
    assert [decoder.decode(encoder.encode(chunk).payload, len(chunk)) for chunk in chunks] == chunks


def test_a_segment_that_starts_within_a_unit_finds_the_letters():
    wide, encoder = PROSE.encode("utf-16-le"), TEXT.encoder(OPTIONS)
    encoder.begin(1, 0)
    assert len(encoder.encode(wide[1:]).payload) < len(TEXT.encoder(OPTIONS).encode(wide).payload) + 9


@pytest.mark.parametrize("data", [samples.log(200), random.Random(1).randbytes(9000)], ids=["ASCII", "noise"])
def test_other_bytes_in_such_a_segment_cost_one_byte_more(data):
    plain = TEXT.encoder(PRESETS["fast"]).encode(data).payload
    assert TEXT.encoder(OPTIONS).encode(data).payload == b"\0" + plain


@pytest.mark.parametrize(
    ("payload", "fault"),
    [(b"\x7e", "more letters"), (b"\x04\xff\xff", "utf-8"), (b"\x02a", "the size of its chunk")],
)
def test_a_damaged_payload_is_refused(payload, fault):
    with pytest.raises(DamagedError, match=fault):
        TEXT.decoder(OPTIONS).decode(payload, 4)


def test_it_conforms():
    check_codec(TEXT, [PROSE[:2000].encode("utf-16")], level="fast")
