"""What lets a codec change while stored archives and primed models keep working."""

import hashlib
import io
import json
import shutil
from pathlib import Path

import pytest

import fastq_samples
import streamd
from streamd.archive.reader import read_records
from streamd.codecs import discovery
from streamd.codecs.registry import Settings, codec_named, name_options, option_defaults, option_names
from streamd_dna import Dna

GOLDEN = Path(__file__).parents[1] / "golden" / "format1"
READS = fastq_samples.short_reads(50)


class NextDna(Dna):
    version = Dna.version + 1

    def earlier_versions(self):
        return [*Dna().earlier_versions(), Dna()]


def install(monkeypatch, codec):
    monkeypatch.setitem(discovery.built_in(), ("codec", codec.name), discovery.Offer(codec, None))


def header_of(archive):
    return next(read_records(io.BytesIO(archive).read))


@pytest.mark.filterwarnings("ignore::streamd.InputWarning")
def test_golden_archives_decode_after_a_version_is_raised(monkeypatch, tmp_path):
    install(monkeypatch, NextDna())
    assert header_of(streamd.compress(READS)).codec_version == NextDna.version
    shutil.copytree(GOLDEN / "dna", tmp_path / "dna")
    entries = json.loads((GOLDEN / "archives.json").read_text())
    names = [name for name in entries if name.startswith("dna/") and entries[name]["level"] != "max"]
    assert len(names) > 20
    for name in names:
        given = {
            kind: tmp_path / entries[name][kind] for kind in ("reference", "model") if kind in entries[name]
        }
        content = streamd.decompress((tmp_path / name).read_bytes(), threads=1, **given)
        assert hashlib.sha256(content).hexdigest() == entries[name]["sha256"]


def test_a_golden_model_compresses_with_its_own_version(monkeypatch):
    model = GOLDEN / "dna" / "primed-default.model"
    before = streamd.compress(READS, model=model)
    install(monkeypatch, NextDna())
    assert streamd.compress(READS, model=model) == before
    assert header_of(before).codec_version == 1
    assert streamd.decompress(before, model=model) == READS


def test_a_model_of_a_version_that_is_gone_is_refused(monkeypatch):
    install(monkeypatch, NextDna())
    monkeypatch.setattr(NextDna, "earlier_versions", lambda self: [])
    with pytest.raises(streamd.StreamdError, match="version 1 of the dna codec, which the one installed"):
        streamd.compress(READS, model=GOLDEN / "dna" / "primed-default.model")


def test_a_codec_keeps_its_version_with_a_reference(tmp_path):
    (genome := tmp_path / "genome.fa").write_bytes(b">g\n" + b"ACGTTGCA" * 20)
    assert NextDna().with_reference(genome)[0].version == NextDna.version


def test_a_header_leaves_out_the_defaults_at_its_end():
    samples, options = bytes(range(200)), {"dtype": "int16"}
    codec, resolved = Settings("sensor", options=options).resolve(samples)
    values = header_of(streamd.compress(samples, options=options)).options
    assert len(values) < len(option_names(codec))
    assert name_options(codec, values) == {name: getattr(resolved, name) for name in option_names(codec)}


def test_released_defaults_never_change():
    """A header that leaves an option out depends on it."""
    released = {"state": 244, "dtype": "", "channels": 1, "separator": ",", "start": 0, "end": 0, "error": 0}
    released |= {"credit": 0, "similarity": "samples", "lesson_span": None}
    assert released.items() <= option_defaults(codec_named("sensor")).items()
    assert option_defaults(codec_named("dna"))["loose_lines"] is False
    assert option_defaults(codec_named("text"))["lzma"] is False
