"""The search runs on a made-up codec and clock, so that its best options are known and nothing is timed."""

import gzip
import io
import shlex
import tomllib
import types
from pathlib import Path
from typing import Annotated

import msgspec
import pytest
from click.testing import CliRunner

import fastq_samples
import streamd
from streamd.cli import main, tune
from streamd.codecs import discovery
from streamd.codecs.primed import Model, load_model
from streamd.sdk import Codec, Coded, Decoder, Encoder, Lesson, Options, Subset
from streamd.tuning import pruning, search, trials

SAMPLE = b"first half\n" * 10_000 + b"later half\n" * 10_000
GAINS = {"near": 0.2, "far": 0.1, "faint": 0.002, "noise": 0, "lure": 0, "late": 0}


class ToyOptions(Options, frozen=True):
    units: int = 16
    inputs: Annotated[str, msgspec.Meta(min_length=1)] = "near,noise,faint"
    rate: float = 0.3
    table_bits: int = 24
    error: int = 0


class Toy(Codec):
    """Over 8 units gain nothing, the best rate is 4, and `lure` helps the first half and harms the rest."""

    name, version, summary = "toy", 1, "for tests"
    prunable = ("units", "inputs")

    def __init__(self):
        self.now, self.seen, self.inputs = 0.0, set(), ("near", "far", "faint", "noise")

    def preset(self, level):
        return ToyOptions()

    def encoder(self, options):
        self.seen.add(options)
        return ToyEncoder(self, options)

    def decoder(self, options):
        return ToyDecoder(self, options)

    def memory(self, options, size):
        return 1 << options.table_bits

    def loss(self, options):
        return f"within {options.error}" if options.error else None

    def tunable(self, options):
        return {
            "units": (2, 4, 8, 16, 32),
            "inputs": Subset(self.inputs),
            "rate": (0.25, 0.5, 1.0, 2.0, 4.0, 8.0),
            "table_bits": range(18, 28),
            "error": (0, 1, 2),  # as a careless codec might
        }


class ToyCoder:
    def __init__(self, codec, options):
        self.codec, self.options = codec, options

    def spend(self, size):
        """The preset decodes at 1 MB/s."""
        self.codec.now += size * self.options.units * len(self.options.inputs.split(",")) / 48e6


class ToyEncoder(ToyCoder, Encoder):
    def encode(self, chunk):
        options, inputs = self.options, self.options.inputs.split(",")
        self.spend(len(chunk) / 2)
        share = 1 - sum(map(GAINS.get, inputs)) + 1 / min(options.units, 8) + abs(options.rate - 4) / 50
        if "lure" in inputs:
            share += 0.5 if b"later" in chunk else -0.3
        if "late" in inputs and b"later" in chunk:
            share -= 0.1
        packed = gzip.compress(chunk, 1, mtime=0)
        return Coded(packed.ljust(int(len(chunk) * share / (1 + options.error)), b"\0"))


class ToyDecoder(ToyCoder, Decoder):
    def decode(self, payload, size):
        self.spend(size)
        return gzip.GzipFile(fileobj=io.BytesIO(payload)).read(size)


@pytest.fixture
def toy(monkeypatch, tmp_path):
    codec = Toy()
    clock = types.SimpleNamespace(monotonic=lambda: codec.now, process_time=lambda: codec.now)
    for module in (tune, pruning, search, trials):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(trials, "_MOST_RUNS", 1)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setitem(discovery.built_in(), ("codec", "toy"), discovery.Offer(codec, None))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample").write_bytes(SAMPLE)
    return codec


def run(flags, code=0, sample="sample"):
    time = [] if "--time" in flags else ["--time", "60s"]
    result = CliRunner().invoke(main, ["tune", sample, "--codec", "toy", *time, *flags.split()])
    assert result.exit_code == code, (result.output, result.exception)
    return result


def route(stdout):
    return tomllib.loads(stdout.partition("in the config:")[2])


def tuned(flags):
    options = route(run(flags).stdout).get("options", {})
    return options | ({"inputs": set(options["inputs"].split(","))} if "inputs" in options else {})


def test_it_finds_the_best_options_at_a_speed_and_changes_no_others(toy):
    assert tuned("--min-speed 2.5MB/s") == {"units": 8, "inputs": {"near", "far"}, "rate": 4}
    assert toy.now <= 60
    assert len(toy.seen) < 1000


def test_a_speed_may_be_a_multiple_of_the_levels(toy):
    assert tuned("--min-speed 5.5x") == {"units": 8, "inputs": {"near"}, "rate": 4}


def test_it_tries_nothing_that_loses_more_or_was_fixed_or_needs_too_much_memory(toy):
    options = tuned("-O rate=1 -O error=1 --max-memory 5MiB")
    assert (options["rate"], options["error"], options["table_bits"]) == ("1", "1", 22)
    assert {(each.rate, each.error) for each in toy.seen} == {(1, 1)}
    assert max(each.table_bits for each in toy.seen) == 22


def test_it_goes_on_from_a_faster_level_that_no_gene_leads_to(toy, monkeypatch):
    monkeypatch.setattr(Toy, "preset", lambda self, level: ToyOptions(units=2 if level == "fast" else 16))
    monkeypatch.setattr(Toy, "tunable", lambda self, options: {"rate": (0.25, 1.0, 4.0)})
    printed = route(run("--min-speed 5MB/s").stdout)
    assert printed == {"codec": "toy", "level": "fast", "options": {"rate": 4}}


def test_memory_counts_what_a_codec_fits_to_the_options(toy, monkeypatch):
    def fitted(self, options, head):
        return msgspec.structs.replace(options, table_bits=28) if options.rate > 1 else options

    monkeypatch.setattr(Toy, "fitted", fitted)
    assert tuned("--max-memory 20MiB")["rate"] == 1


def test_memory_counts_what_a_running_call_needs(toy, monkeypatch):
    monkeypatch.setattr(Toy, "working_memory", lambda self, options: 2 << 20)
    assert tuned("--max-memory 5MiB")["table_bits"] == 21


def test_memory_counts_the_reference(toy, monkeypatch):
    (attached := Toy()).memory = lambda options, size: 1 << 30
    monkeypatch.setattr(Toy, "takes_reference", True)
    monkeypatch.setattr(Toy, "with_reference", lambda self, path: (attached, bytes(32)))
    assert "at least 1024 MiB" in run("--reference sample --max-memory 20MiB", code=1).stderr


def test_an_option_may_be_a_mapping(toy, monkeypatch):
    class Named(ToyOptions, frozen=True):
        names: dict[str, int] = {}  # noqa: RUF012

    monkeypatch.setattr(Toy, "preset", lambda self, level: Named(names={"a": 1}))
    assert tuned("--time 10s")["rate"] > 0.3


def test_what_helps_only_the_part_is_not_recommended(toy):
    toy.inputs = ("lure",)
    result = run("-O units=16 -O rate=0.3 --min-speed 0.5x")
    assert any("lure" in each.inputs for each in toy.seen)
    assert "inputs" not in route(result.stdout)["options"]


def test_it_keeps_to_its_time_and_shows_progress(toy):
    assert "on the rest" in run("--time 2s").stderr
    assert 1.5 < toy.now < 2.1


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("--min-speed 1GB/s", 1, "no options reached 1000 MB/s; the fastest ran at 24 MB/s"),
        ("--max-memory 1kB", 1, "--max-memory allows"),
        ("--min-speed 5", 2, "not a speed"),
        ("--min-speed nanx", 2, "not a speed"),
        ("--prune 1", 2, "not a share"),
        ("--prune 1% -O units=2 -O inputs=near", 1, "no network to prune"),
        ("--model sample", 2, "go together"),
        ("--model sample -o -", 2, "must name a file"),
        ("--model sample -f -o sample", 1, "also an input"),
        ("--reference sample", 1, "takes no reference"),
    ],
)
def test_what_cannot_be_done_is_named(toy, flags, code, cause):
    assert cause in run(flags, code).stderr


def test_the_old_model_is_never_overwritten(toy):
    Path("old").touch()
    assert "also an input" in run("--model old -f -o old", 1).stderr
    assert "already exists" in run("--model sample -o old", 1).stderr


def test_a_codec_that_does_not_decode_its_output_stops_it(toy, monkeypatch):
    monkeypatch.setattr(ToyDecoder, "decode", lambda self, payload, size: bytes(size))
    assert "does not decode its own output" in run("", code=1).stderr


def test_pruning_takes_what_is_idle_out_of_a_model_and_trains_it_again(toy, tmp_path):
    chunk, options = b"a lesson\n" * 500, ToyOptions(inputs="near,noise,far,faint", units=32)
    lessons = [Lesson(chunk, toy.encoder(options).encode(chunk).payload)]
    (old := tmp_path / "old").write_bytes(
        Model("toy", 1, msgspec.structs.asdict(options), lessons).to_bytes()
    )
    old.chmod(0o600)
    new = tmp_path / "new"
    assert route(run("--model old --prune 1% -o new").stdout) == {"codec": "toy", "model": str(new)}
    assert load_model(new)[0].options == msgspec.structs.asdict(ToyOptions(inputs="near,far", units=8))
    assert new.stat().st_mode & 0o777 == 0o600
    assert streamd.decompress(streamd.compress(SAMPLE, model=new), model=new) == SAMPLE


def test_pruning_steps_back_from_a_cut_that_only_the_rest_feels(toy, monkeypatch):
    monkeypatch.setattr(Toy, "preset", lambda self, level: ToyOptions(inputs="near,noise,late"))
    result = run("--prune 0.1% -O units=16")
    assert "near" in {each.inputs for each in toy.seen}
    assert route(result.stdout)["options"]["inputs"] == "near,late"


def test_what_it_prints_works_in_a_command_and_in_the_config(cli, tmp_path):
    reads = fastq_samples.short_reads(1000)
    (tmp_path / "reads.fq.gz").write_bytes(gzip.compress(reads, 1))
    printed = cli(
        "tune", "reads.fq.gz", "--level", "fast", "--time", "2s", "--min-speed", "0.01x"
    ).stdout.decode()
    flags = shlex.split(printed.partition("For a command:\n")[2].splitlines()[0])
    archive = cli("compress", *flags, input=reads).stdout
    assert streamd.decompress(archive) == reads
    assert len(archive) < len(streamd.compress(reads, level="fast"))
    assert streamd.compress(reads, **route(printed))[:100] == archive[:100]
    config = 'store = "store"\n[[route]]\nmatch = "*"\n' + printed.partition("in the config:")[2]
    (tmp_path / "streamd.toml").write_text(config)
    cli("check-config", "streamd.toml")
    assert b"at least 4096 bytes" in cli("tune", "-", input=b"short", code=1).stderr
