import io
import itertools
import random

import pytest

from gzip_samples import member
from streamd.gzip.members import GzipWriter, Unpacker, kind_of
from streamd.gzip.recipes import RecipeFinder
from streamd.sdk import DamagedError

TEXT = b"a line\n" * 20


def unpacked(*pieces):
    unpacker = Unpacker()
    text = b"".join(itertools.chain.from_iterable(map(unpacker.feed, pieces)))
    unpacker.finish()
    return text


def bgzf(text):
    packer = GzipWriter((packed := io.BytesIO()).write, "bgzf")
    packer.write(text)
    packer.close()
    return packed.getvalue()


@pytest.mark.parametrize("flags", range(32))
def test_a_read_may_end_anywhere_in_any_header(flags):
    packed = member(TEXT, flags) + member(b"", flags) + bytes(3) + member(TEXT, flags)
    assert {unpacked(packed[:at], packed[at:]) for at in range(len(packed))} == {TEXT * 2}


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (member(TEXT, 32), "reserved flag"),
        (member(TEXT, 2 | 8).replace(b"name", b"Name"), "checksum"),
        (member(TEXT)[:-1] + b"\1", "checksum"),
        (member(TEXT) + b"\0\n", f"from byte {len(member(TEXT)) + 1} on, it is not gzip"),
        (member(TEXT) + member(TEXT, 8)[:12], "cut short"),
        (member(TEXT, 8)[:10] + b"x" * (1 << 18), "header is longer"),
        (member(TEXT) + bgzf(TEXT)[:-28], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(packed, cause):
    with pytest.raises(DamagedError, match=cause):
        unpacked(packed)


def test_padding_or_plain_gzip_may_follow_bgzf():
    assert unpacked(bgzf(TEXT), bytes(512)) == TEXT
    assert unpacked(bgzf(TEXT), member(TEXT)) == TEXT * 2


def test_bgzf_may_have_other_subfields():
    start = member(b"", 4)[:10]
    assert kind_of(start + b"\x0b\0AB\1\0xBC\2\0\0\0") == "bgzf"
    assert kind_of(start + b"\x0a\0AB\6\0BC\2\0\0\0") == "gzip"


def test_noise_fits_in_the_blocks_of_bgzf():
    noise = random.Random(0).randbytes(200_000)
    assert unpacked(bgzf(noise)) == noise


def test_no_recipe_is_kept_that_a_reader_would_refuse(tmp_path):
    (tmp_path / "a.gz").write_bytes(member(b"") * 5000)
    with (tmp_path / "a.gz").open("rb") as file:
        assert RecipeFinder().find(file.fileno()) is None
