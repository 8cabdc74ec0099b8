"""The deflaters give the bytes of the real tools, whatever this machine has in their place.

The files in tests/golden/gzip are from GNU gzip 1.12, pigz 2.6, zlib 1.2.13 and bgzip 1.16, and the archives
there from streamd 0.1.0. They are never regenerated: if one stops coming back, so have users' files.
"""

import gzip
import hashlib
import io
import random
import subprocess
import tomllib
import zlib
from pathlib import Path

import pytest
from isal import igzip
from zlib_ng import zlib_ng

import fastq_samples
from streamd.archive.marks import Deflation, GzipRecipe
from streamd.archive.reader import decode, read_records
from streamd.gzip import deflaters
from streamd.gzip.recipes import RecipeFinder, Reproducer, is_portable

GOLDEN = Path(__file__).parents[1] / "golden" / "gzip"
CONTENT = gzip.decompress((GOLDEN / "gzip-6.gz").read_bytes())


@pytest.fixture
def fedora(monkeypatch):
    """A machine whose zlib is zlib-ng, and which has no gzip."""
    monkeypatch.setattr(deflaters, "zlib", zlib_ng)
    monkeypatch.setattr(zlib_ng, "ZLIB_RUNTIME_VERSION", "1.3.1.zlib-ng")
    monkeypatch.setenv("PATH", "")
    deflaters._library_version.cache_clear()
    yield
    deflaters._library_version.cache_clear()


def recipe_of(path, finder=None):
    with path.open("rb") as file:
        return (finder or RecipeFinder()).find(file.fileno())


def gives(runs, path, content=CONTENT):
    reproducer = Reproducer(len, runs)
    reproducer.write(content)
    return reproducer.finish(hashlib.sha256(path.read_bytes()).digest()) is None


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.gz")), ids=lambda path: path.stem)
def test_a_real_tools_file_has_a_portable_recipe(fedora, path):
    runs = recipe_of(path)
    assert is_portable(runs) and gives(runs, path)


@pytest.mark.parametrize("name", ["gzip-6", "pigz-6", "zlib-6", "bgzip-6"])
def test_a_recipe_of_the_first_release_works_without_its_deflater(fedora, name):
    contents = decode(read_records(io.BytesIO((GOLDEN / f"{name}.smd").read_bytes()).read))
    (recipe,) = (mark for content in contents for mark in content.marks if isinstance(mark, GzipRecipe))
    assert is_portable(recipe.runs) and gives(recipe.runs, GOLDEN / f"{name}.gz")


@pytest.mark.parametrize("pack", [lambda data: zlib_ng.compress(data, 6, 31), igzip.compress])
def test_what_depends_on_the_machine_is_reproduced_but_not_portable(fedora, tmp_path, pack):
    (path := tmp_path / "x.gz").write_bytes(pack(content := CONTENT[:100_000]))
    runs = recipe_of(path, finder := RecipeFinder())
    assert gives(runs, path, content) and not is_portable(runs)
    path.write_bytes(gzip.compress(b""))
    assert is_portable(recipe_of(path, finder))


def test_only_the_pinned_libdeflate_is_portable():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert "deflate==0.9.0" in project["dependencies"]
    later = Deflation("libdeflate", "libdeflate of the package deflate 1.0.0", 6, 0, 8, False)
    assert not deflaters.is_portable(later)


def awkward_content(chance):
    """It mostly ends near where the window moves, and has noise, long runs and very uneven counts."""
    size = chance.choice([chance.randrange(1, 600), (chance.randint(2, 5) << 15) + chance.randint(-400, 9)])
    kinds = [
        chance.randbytes,
        lambda count: bytes(chance.choices(range(30), [1.6**rank for rank in range(30)], k=count)),
        lambda count: bytes(chance.choices(b"\0a", [20, 1], k=count)),
        lambda count: fastq_samples.short_reads(600)[:count],
    ]
    return b"".join(chance.choice(kinds)(size // 2 + 1) for _ in range(2))[:size]


def deflated(settings, data):
    deflater, step = deflaters.deflater_for(settings), settings.block
    starts = range(0, len(data), step)
    return b"".join(deflater.deflate(data[at : at + step], at == starts[-1]) for at in starts)


@pytest.mark.parametrize("level", range(1, 10))
def test_awkward_content_is_packed_as_gnu_gzip_packs_it(program, tmp_path, level):
    chance = random.Random(level)
    for _ in range(8):
        (tmp_path / "x").write_bytes(data := awkward_content(chance))
        packed = subprocess.check_output([program("gzip"), f"-nc{level}", tmp_path / "x"])
        assert deflated(Deflation("gzip", "", level, 40_000, 8, False), data) == packed[10:-8]


@pytest.mark.skipif("ng" in zlib.ZLIB_RUNTIME_VERSION, reason="this machine has no classic zlib")
@pytest.mark.parametrize("level", range(1, 10))
def test_awkward_content_is_packed_as_zlib_packs_it(level):
    chance = random.Random(level)
    for name in ("zlib", "pigz", "pigz -p1") * 3:
        data, settings = awkward_content(chance), (level, 40_000, chance.randint(1, 9), chance.random() < 0.5)
        ours, theirs = (Deflation(name, version, *settings) for version in ("", "zlib of this machine"))
        assert deflated(ours, data) == deflated(theirs, data)
