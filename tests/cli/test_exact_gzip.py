"""A .gz file comes back with its own checksum, or is kept."""

import gzip
import hashlib
import io
import json
import random
import shutil
import subprocess
import zlib

import deflate
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isal import igzip

import fastq_samples as samples
from streamd.archive.marks import Deflation, GzipOriginal, GzipRecipe, GzipRun
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.gzip import deflaters
from streamd.gzip.recipes import RecipeFinder, Reproducer

READS = samples.short_reads(2500)
FAST = ["--codec", "zstd"]


def text_mode(data):
    with gzip.open(packed := io.BytesIO(), "wt") as file:
        file.write(data.decode())
    return packed.getvalue()


def unknown_deflater(data):
    packer = zlib.compressobj(6, wbits=31, strategy=zlib.Z_FILTERED, memLevel=3)
    return packer.compress(data) + packer.flush()


MAKERS = {
    "gzip": "gzip",
    "gzip -1": "gzip -1",
    "pigz": "pigz -p 2",
    "pigz on one thread": "pigz -p 1 -2",
    "bgzip": "bgzip",
    "bgzip -l 2": "bgzip -l 2",
    "Python": gzip.compress,
    "Python's text mode": text_mode,
    "isa-l": igzip.compress,
    "libdeflate": lambda data: bytes(deflate.gzip_compress(data, 4)),
    "mixed members": lambda data: (
        gzip.compress(data[:9999], 1) + gzip.compress(b"") + igzip.compress(data[9999:])
    ),
    "padded": lambda data: gzip.compress(data, 3) + bytes(9000),
    "a tiny unknown member": lambda data: gzip.compress(data[:-3000], 2) + unknown_deflater(data[-3000:]),
}


@pytest.fixture
def make(program, tmp_path):
    def make(maker, data=READS):
        if not isinstance(maker, str):
            return maker(data)
        name, *flags = maker.split()
        (tmp_path / "named").write_bytes(data)
        return subprocess.check_output([program(name), *flags, "-c", tmp_path / "named"])

    return make


def reproduced(path, content, step):
    with path.open("rb") as file:
        runs = RecipeFinder().find(file.fileno())
    reproducer = Reproducer((copy := io.BytesIO()).write, runs)
    for at in range(0, len(content), step):
        reproducer.write(content[at : at + step])
    assert reproducer.finish(hashlib.sha256(path.read_bytes()).digest()) is None
    return copy.getvalue()


@pytest.mark.parametrize("maker", MAKERS)
def test_each_deflater_is_found(make, tmp_path, maker):
    (path := tmp_path / "x.gz").write_bytes(make(MAKERS[maker]))
    assert reproduced(path, READS, 77_777) == path.read_bytes()


@pytest.mark.parametrize("size", [0, 1, 65_280, 65_380, 128 << 10, (128 << 10) + 1, 256 << 10])
@pytest.mark.parametrize("maker", ["gzip", "pigz", "bgzip"])
def test_content_may_end_at_any_block_border(make, tmp_path, maker, size):
    (path := tmp_path / "x.gz").write_bytes(make(MAKERS[maker], READS[:size]))
    assert reproduced(path, READS[:size], 1 << 16) == path.read_bytes()


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 9)), min_size=1, max_size=4), st.integers(1, 5000)
)
def test_any_row_of_members(tmp_path, members, step):
    (path := tmp_path / "x.gz").write_bytes(
        b"".join(gzip.compress(READS[:size], level) for size, level in members)
    )
    assert reproduced(path, b"".join(READS[:size] for size, _ in members), step) == path.read_bytes()


@pytest.mark.parametrize(
    ("deflater", "block", "md5"),
    [
        ("zlib", 1 << 17, "1600886a9ce1763c2d1c18dea74203ae"),
        ("pigz", 1 << 17, "ef340d2e477cab88ad691f8908eb509f"),
        ("gzip", 1 << 17, "3ab697f99ae1423d08f7a5b7a047d365"),
        ("libdeflate", 1 << 20, "521fe43682320fd1d67decbea220dd49"),
    ],
)
def test_deflaters_give_what_recorded_recipes_expect(deflater, block, md5):
    """If a new version of a library fails this, users' files no longer come back. Do not adapt the sums."""
    data = bytes(random.Random(0).choices(b"ACGTN\n", [9, 5, 5, 9, 1, 1], k=200_000))
    packed = hashlib.md5()
    for level in (1, 4, 6, 7):
        packer = deflaters.deflater_for(Deflation(deflater, "", level, block, 8, False))
        for at in range(0, len(data), block):
            packed.update(packer.deflate(data[at : at + block], at + block >= len(data)))
    assert packed.hexdigest() == md5


def test_a_pair_is_deleted_and_comes_back_to_its_manifest(cli, make, tmp_path):
    originals = {"r1.fq.gz": make("gzip"), "r\\2.fq.gz": make("bgzip")}
    for name, packed in originals.items():
        (tmp_path / name).write_bytes(packed)
    cli("compress", *FAST, "--rm", "r1.fq.gz", "--mate", "r\\2.fq.gz")
    assert not list(tmp_path.glob("*.gz"))
    assert (
        "gzip at level 6" in json.loads(cli("info", "--json", "r1.fq.smd").stdout)["files"][0]["gzip_recipe"]
    )
    cli("decompress", "--gzip", "r1.fq.smd", "--mate", "r\\2.fq.gz")
    assert {name: (tmp_path / name).read_bytes() for name in originals} == originals
    for name in ("md5", "sha256"):
        manifest = cli("info", "--manifest", "--hash", name, "r1.fq.smd").stdout
        checked = subprocess.check_output([f"{name}sum", "--strict", "-c"], input=manifest, cwd=tmp_path)
        assert checked.count(b": OK") == 2


def test_a_manifest_of_plain_files(cli, tmp_path):
    for name in ("a b", "c"):
        (tmp_path / name).write_text(name)
    cli("compress", "a b", "c")
    expected = subprocess.check_output(["md5sum", "a b", "c"], cwd=tmp_path)
    assert cli("info", "--manifest", "a b.smd", "c.smd").stdout == expected


def test_a_file_that_nothing_reproduces_is_kept(cli, tmp_path):
    (tmp_path / "x.gz").write_bytes(packed := unknown_deflater(READS[:60_000]))
    assert b"x.gz is kept: no known deflater" in cli("compress", *FAST, "--rm", "x.gz").stderr
    assert (tmp_path / "x.gz").read_bytes() == packed
    assert gzip.decompress(cli("decompress", "--gzip", "-c", "x.smd").stdout) == READS[:60_000]
    assert b"no recipe" in cli("info", "--manifest", "x.smd").stderr


def test_a_machine_without_gzip_gives_the_original(cli, make, tmp_path):
    (tmp_path / "x.gz").write_bytes(packed := make("gzip"))
    cli("compress", *FAST, "--rm", "x.gz", env={"PATH": ""})
    cli("decompress", "--gzip", "x.smd", env={"PATH": ""})
    assert (tmp_path / "x.gz").read_bytes() == packed


def test_a_machine_whose_deflater_differs_says_so_and_gives_the_content(cli, tmp_path):
    recipe = GzipRun(gzip.compress(b"")[:10], Deflation("zlib", "zlib 9.fork", 6, 0, 8, False), [len(READS)])
    with (tmp_path / "x.smd").open("wb") as file, Writer(file.write, Settings("zstd")) as writer:
        writer.mark(GzipRecipe(0, b"x.gz", [recipe]))
        writer.write(READS)
        writer.mark(GzipOriginal(len(READS), b"x.gz", 1, bytes(32), bytes(16)))
    assert b"with zlib 9.fork, and this machine has" in cli("decompress", "--gzip", "x.smd", code=1).stderr
    assert gzip.decompress((tmp_path / "x.gz").read_bytes()) == READS


def test_a_file_that_only_this_machine_may_reproduce_is_kept(cli, tmp_path):
    (tmp_path / "x.gz").write_bytes(packed := igzip.compress(READS))
    assert b"x.gz is kept: the deflater" in cli("compress", *FAST, "--rm", "x.gz").stderr
    assert cli("decompress", "--gzip", "-c", "x.smd").stdout == packed == (tmp_path / "x.gz").read_bytes()


def test_joined_archives_give_joined_originals(cli, make, tmp_path):
    (tmp_path / "a.gz").write_bytes(first := make("pigz"))
    shutil.copy(tmp_path / "a.gz", tmp_path / "b.gz")
    exact, other = (
        cli("compress", *FAST, "-c", *more).stdout for more in (["--exact-gzip", "a.gz"], ["b.gz"])
    )
    packed = cli("decompress", "--gzip", input=exact + other + exact).stdout
    assert packed.startswith(first) and packed.endswith(first) and gzip.decompress(packed) == READS * 3


@pytest.mark.parametrize("name", ["calls.vcf.bgz", "READS.GZ"])
def test_a_file_comes_back_under_the_name_in_its_manifest(cli, tmp_path, name):
    (path := tmp_path / name).write_bytes(original := gzip.compress(b"text\n"))
    cli("compress", "--rm", name)
    cli("decompress", "--gzip", archive := path.with_suffix(".smd"))
    assert path.read_bytes() == original
    assert cli("info", "--manifest", archive).stdout.split()[1] == name.encode()
