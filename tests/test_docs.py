"""The examples in the docs work."""

import inspect
import re
from pathlib import Path

import msgspec

from streamd import sdk
from streamd.codecs.registry import codec_named
from streamd_dna.options import FEATURES

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall("```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert names["title"] == "@read\n"
    assert names["table"].volts.tolist() == [3.31, 3.29]
    assert names["signal"].tolist() == list(range(1000))


def test_every_dna_option_and_feature_is_documented():
    page = (DOCS / "sequencing.md").read_text()
    options = msgspec.structs.asdict(codec_named("dna").preset("default"))
    assert [name for name in [*options, *FEATURES] if f"`{name}`" not in page] == []


def test_the_sdks_signatures():
    calls = re.findall(r"`(Codec|Encoder|Decoder)\.(\w+)\((.*?)\)`", (DOCS / "sdk.md").read_text())
    assert len(calls) > 20
    for owner, name, parameters in calls:
        actual = list(inspect.signature(getattr(getattr(sdk, owner), name)).parameters)[1:]
        assert ", ".join(actual) == parameters, name


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_between_the_pages_leads_somewhere():
    pages = [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md"), *DOCS.parent.glob("plugins/*/README.md")]
    broken = []
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
