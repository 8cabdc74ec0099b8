import pytest

import fastq_samples
from streamd.codecs.registry import Settings
from streamd.sdk import StreamdError

READS = fastq_samples.short_reads(20)
PROSE = b"Some words, and then some more of them.\nAnother line of words\n" * 50
BINARY = bytes(range(256)) * 4


@pytest.mark.parametrize(
    ("head", "options", "name"),
    [
        (READS, {"chunk_size": "1000"}, "dna"),
        (BINARY, {"effort": "5"}, "zstd"),
        (BINARY, {"dtype": "int16", "taps": "64"}, "sensor"),
        (READS, {"dtype": "uint8"}, "sensor"),
        (PROSE, {"separator": ","}, "sensor"),
        (PROSE, {"effort": "5"}, "zstd"),
        (BINARY, {"units": "0"}, "text"),
        (b"", {"tries": "1"}, "dna"),
    ],
    ids=range(8),
)
def test_content_chooses_the_codec_among_those_that_have_the_options(head, options, name):
    assert Settings(options=options).resolve(head)[0].name == name


@pytest.mark.parametrize(
    ("head", "option", "cause"),
    [
        (READS, "effort", "suits the dna codec, which has no option `effort`; .* name the codec zstd"),
        (READS, "error", "suits the dna codec, .* sensor"),
        (PROSE, "tries", "suits the text codec, .* name the codec dna"),
        (PROSE, "unit", "the text codec has no option `unit`; there are: .*units"),
    ],
    ids=range(4),
)
def test_an_option_of_another_codec_is_refused(head, option, cause):
    with pytest.raises(StreamdError, match=cause):
        Settings(options={option: "1"}).resolve(head)
