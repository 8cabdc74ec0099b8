import gzip
import io
import os
import random

import pytest
import zstandard

import fastq_samples
import streamd
from streamd import files
from streamd.archive.reader import read_records
from streamd.archive.records import Chunk
from streamd.archive.summary import summarize
from streamd.codecs import registry, training
from streamd.codecs.attachments import Attachments


def log_lines(count, seed):
    rng = random.Random(seed)
    return [
        b'{"level":"info","service":"checkout","event":"%s","region":"north-west","queue":%d,"load":%.2f}\n'
        % (rng.choice([b"order placed", b"payment accepted"]), rng.randrange(20), rng.random())
        for _ in range(count)
    ]


LOG = b"".join(log_lines(400, 0)), log_lines(1, 1)[0]
READS = (
    fastq_samples.short_reads(300, 3000),
    fastq_samples.record(*next(iter(fastq_samples.records(fastq_samples.short_reads(9, 3000))))),
)


@pytest.fixture
def model(cli, tmp_path):
    (tmp_path / "sample").write_bytes(LOG[0])
    cli("train", "sample", "--codec", "zstd", "-o", "model")
    return tmp_path / "model"


def payload_size(archive):
    return sum(
        len(record.payload) for record in read_records(io.BytesIO(archive).read) if isinstance(record, Chunk)
    )


@pytest.mark.parametrize("codec", registry.codecs())
def test_a_first_short_message_gains_with_any_codec(cli, tmp_path, codec):
    sample, message = READS if codec == "dna" else LOG
    (tmp_path / "sample.gz").write_bytes(gzip.compress(sample))
    cli("train", "sample.gz", "--codec", codec, "-o", "model")
    archive = cli("compress", "--model", "model", input=message).stdout
    assert cli("decompress", "--model", "model", input=archive).stdout == message
    assert summarize(io.BytesIO(archive).read).codecs[0].name == codec
    assert payload_size(archive) < 0.75 * payload_size(streamd.compress(message, codec=codec))


def test_every_segment_starts_from_the_model(model):
    options = {"chunk_size": 1000, "segment_size": 3000}
    archive = streamd.compress(LOG[0], model=model, options=options, threads=2)
    with streamd.open(io.BytesIO(archive), model=model) as file:
        assert file.read() == LOG[0]


def test_a_missing_wrong_or_damaged_model_is_named(cli, tmp_path, model):
    archive = streamd.compress(LOG[1], model=model)
    cli("train", "-", "--codec", "zstd", "-o", "other", input=LOG[1])
    wanted = b"needs the model 'model' with the hash"
    assert wanted in cli("decompress", input=archive, code=1).stderr
    assert wanted in cli("decompress", "--model", "other", input=archive, code=1).stderr
    whole = model.read_bytes()
    for content, cause in (
        (whole[:-3], "is damaged"),
        (whole[:50] + b"x" + whole[51:], "is damaged"),
        (archive, "not a model"),
    ):
        model.write_bytes(content)
        with pytest.raises(streamd.StreamdError, match=cause):
            streamd.decompress(archive, model=model)


@pytest.mark.parametrize(
    ("how", "cause"),
    [({"codec": "dna"}, "of the zstd codec"), ({"options": {"effort": 9}}, "trained with effort=3")],
)
def test_settings_that_contradict_the_model_are_refused(model, how, cause):
    with pytest.raises(streamd.StreamdError, match=cause):
        streamd.compress(b"", model=model, **how)


def test_a_model_is_as_private_as_its_most_private_sample(cli, tmp_path):
    for name, mode in ("open", 0o644), ("secret", 0o600):
        (tmp_path / name).write_bytes(LOG[0])
        (tmp_path / name).chmod(mode)
    cli("train", "open", "secret", "-o", "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
    assert b"already exists" in cli("train", "open", "-o", "model", code=1).stderr
    assert b"also an input" in cli("train", "open", "-fo", "open", code=1).stderr
    assert b"empty" in cli("train", "-", "-o", "nothing", code=1).stderr


def test_excerpts_are_whole_records_from_all_over_the_samples():
    reads = fastq_samples.short_reads(3000)
    chosen = training.excerpts(registry.codec_named("dna"), [reads], 100_000)
    assert 80_000 < sum(map(len, chosen)) < 125_000
    assert all(piece.startswith(b"@SIM") and piece.count(b"\n") % 4 == 0 for piece in chosen)
    assert reads.index(chosen[0]) == 0
    assert reads.index(chosen[-1]) > 0.7 * len(reads)


@pytest.mark.parametrize("codec", ["dna", "sensor", "text", "zstd"])
def test_a_model_outlives_a_zstd_that_makes_other_frames(tmp_path, monkeypatch, codec):
    chosen, reads = registry.codec_named(codec), fastq_samples.short_reads(20)
    chunks = [reads + LOG[0], random.Random(0).randbytes(20_000)]
    (model := tmp_path / "model").write_bytes(
        training.train(chosen, chosen.preset("fast"), chunks).to_bytes()
    )
    monkeypatch.setattr(
        zstandard, "compress", lambda data, level=3: zstandard.ZstdCompressor(-5).compress(data)
    )
    assert streamd.decompress(streamd.compress(reads, model=model), model=model) == reads


def test_a_model_may_go_to_a_pipe_which_stays_one(cli, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "sample").write_bytes(LOG[1])
    with files.opened(pipe, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
        cli("train", "sample", "-fo", "pipe")
        assert os.read(descriptor, 4) == b"\x89SMM"


def test_a_kept_copy_outlives_a_change_of_the_original(tmp_path, model):
    zstd, copies = registry.codec_named("zstd"), tmp_path / "copies"
    original = model.read_bytes()
    kept = Attachments(model=model).keep_in(copies, zstd)
    assert Attachments(model=model).keep_in(copies, zstd) == kept
    model.write_bytes(training.train(zstd, zstd.preset("fast"), [b"other"]).to_bytes())
    assert Attachments(model=model).keep_in(copies, zstd).model.read_bytes() == model.read_bytes()
    assert kept.model.read_bytes() == original
