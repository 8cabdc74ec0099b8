"""The examples in the docs work."""

import json
import re
from pathlib import Path

import msgspec

from streamd.registry import codec_named
from streamd_dna.options import FEATURES

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("commands.md", "python"), names)
    assert names["title"] == "@read\n"


def test_the_example_plugin_is_found_and_runs_only_when_named(cli, tmp_path):
    (tmp_path / "streamd_deflate.py").write_text(example("plugins.md", "python"))
    metadata = tmp_path / "streamd_deflate-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: streamd-deflate\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[streamd]\ndeflate = streamd_deflate\n")
    installed, text = {"PYTHONPATH": str(tmp_path)}, b"a line\n" * 100

    archive = cli("compress", "--codec", "deflate", "-O", "chunk_size=100", input=text, env=installed).stdout
    assert cli("decompress", input=archive, env=installed).stdout == text
    assert b"no codec named 'deflate'" in cli("decompress", input=archive, code=1).stderr
    unnamed = cli("compress", input=text, env=installed).stdout
    assert json.loads(cli("info", "--json", "-", input=unnamed).stdout)["codecs"][0]["name"] == "zstd"


def test_every_dna_option_and_feature_is_documented():
    page = (DOCS / "sequencing.md").read_text()
    options = msgspec.structs.asdict(codec_named("dna").preset("default"))
    assert [name for name in [*options, *FEATURES] if f"`{name}`" not in page] == []
