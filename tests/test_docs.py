"""The examples in the docs work."""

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


def test_every_dna_option_and_feature_is_documented():
    page = (DOCS / "sequencing.md").read_text()
    options = msgspec.structs.asdict(codec_named("dna").preset("default"))
    assert [name for name in [*options, *FEATURES] if f"`{name}`" not in page] == []
