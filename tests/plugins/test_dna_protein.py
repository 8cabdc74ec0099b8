import io

import pytest

import fasta_samples as samples
import streamd
from streamd.archive.summary import summarize
from streamd.codecs.choice import choose_codec
from streamd.sdk import LEVELS

PROTEOME = samples.proteome(samples.proteins(200))


def costs(text, **how):
    archive = streamd.compress(text, **how)
    assert streamd.decompress(archive) == text
    summary = summarize(io.BytesIO(archive).read)
    assert summary.codecs[0].options["content"] == "protein"
    return summary.costs


FORMS = {
    "CRLF": PROTEOME.replace(b"\n", b"\r\n"),
    "lower case": PROTEOME.lower(),
    "stops": PROTEOME.replace(b"\n>", b"*\n>"),
    "blank lines": PROTEOME.replace(b"\n>", b"\n\n>"),
    "byte order mark": b"\xef\xbb\xbf" + PROTEOME,
    "no final newline": PROTEOME[:-1],
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("form", FORMS)
def test_other_forms_cost_about_the_same(form, level):
    assert sum(costs(FORMS[form], level=level).values()) < 1.03 * sum(costs(PROTEOME, level=level).values())


def test_distant_relatives_are_followed_through_insertions_and_deletions():
    first = samples.proteins(200)
    both = samples.proteome(first + [samples.relative_protein(protein, 0.3) for protein in first])
    assert costs(both)["residues"] < 0.87 * costs(both, options={"experts": 0})["residues"]


@pytest.mark.parametrize(
    "text", [b"> quoted words\n> and more of them\nAn answer in a few words.\n" * 9, b"A B\n"]
)
def test_prose_is_not_claimed(text):
    assert choose_codec(text).name != "dna"
