import bz2
import lzma
import random

import pytest
import zstandard

import fastq_samples
from streamd.gzip.packings import packer_for, text_packing, unpacker_for
from streamd.sdk import DamagedError

TEXT = fastq_samples.short_reads(300)
PACKERS = {
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
}
each_packing = pytest.mark.parametrize("packing", PACKERS)


def unpacked(packing, data, step=1 << 20):
    unpacker = unpacker_for(packing)
    pieces = [piece for at in range(0, len(data), step) for piece in unpacker.feed(data[at : at + step])]
    unpacker.finish()
    return pieces


def packing_of(data, name=b"x"):
    return text_packing(name, lambda size, at: data[at : at + size])


@each_packing
@pytest.mark.parametrize("step", [1, 999, 1 << 20])
def test_joined_streams_in_any_pieces(packing, step):
    data = b"".join(map(PACKERS[packing], [TEXT[:5000], b"", TEXT[5000:]])) + bytes(4)
    assert packing_of(data) == packing
    assert b"".join(unpacked(packing, data, step)) == TEXT


@each_packing
def test_damage_is_reported(packing):
    data = PACKERS[packing](TEXT)
    for damaged in (b"", data[:-1], data + data[:9], data + b"some other text", data[:99] + data[100:]):
        with pytest.raises(DamagedError, match=f"the {packing} data"):
            unpacked(packing, damaged)


@each_packing
def test_a_small_file_of_much_content_comes_in_pieces(packing):
    packer = packer_for((data := bytearray()).extend, packing)
    for _ in range(80):
        packer.write(b"a" * (1 << 20))
    packer.close()
    sizes = [*map(len, unpacker_for(packing).feed(bytes(data)))]
    assert sum(sizes) == 80 << 20 and max(sizes) <= 34 << 20


def test_a_whole_block_of_bzip2_is_looked_at():
    assert packing_of(bz2.compress(random.Random(0).randbytes(1_000_000))) is None


def test_a_frame_to_skip_may_come_first():
    data = b"\x50\x2a\x4d\x18\4\0\0\0size" + zstandard.compress(TEXT)
    assert packing_of(data) == "zstd" and b"".join(unpacked("zstd", data)) == TEXT


def test_only_a_name_makes_a_damaged_or_empty_start_count():
    for data in (b"", b"\x1f\x8b\x08\0" + b"\xff" * 50):
        assert (packing_of(data), packing_of(data, b"a/x.GZ")) == (None, "gzip")
