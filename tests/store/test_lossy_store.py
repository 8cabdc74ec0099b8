"""Reading what a lossy codec has stored, and what needs a primed model."""

import contextlib
import functools
import json
import re
import runpy
import shutil
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from streamd.archive.writer import Writer
from streamd.codecs.attachments import Attachments
from streamd.codecs.primed import Model
from streamd.codecs.registry import Settings, codec_named
from streamd.sdk import Lesson
from streamd.store import layout
from streamd.store.reader import StoreReader, StreamCursor
from streamd.store.selection import EVERYTHING

ROUTE = '[[route]]\nmatch = "*"\ncodec = "rounding"\n'
HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'


@pytest.fixture
def env(tmp_path):
    (info := tmp_path / "site" / "rounding-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rounding\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[streamd]\nrounding = rounding_codec\n")
    shutil.copy(Path(__file__).with_name("rounding_codec.py"), info.parent)
    return {"PYTHONPATH": str(info.parent)}


@pytest.fixture
def run(cli, env):
    return functools.partial(cli, env=env)


def numbers(start, count, form=b"%d.25\n"):
    return b"".join(form % number for number in range(start, start + count))


def rounded(data):
    return re.sub(rb"\.\d+", b"", data)


def test_a_time_range_of_a_lossy_stream_has_its_own_lines(serve, run, env):
    daemon, times = serve(HTTP + ROUTE, env=env), []
    for start in (0, 300, 600):
        times.append(datetime.now(UTC).isoformat())
        daemon.post("a", numbers(start, 300))
    daemon.stop()
    cat = ["cat", "--store", "store", "a"]
    assert run(*cat).stdout == rounded(numbers(0, 900))
    assert run(*cat, "--since", times[1], "--until", times[2]).stdout == rounded(numbers(300, 300))
    assert run("recover", "-c", *daemon.archives()).stdout == rounded(numbers(0, 900))


@pytest.mark.parametrize(("start", "followed"), [(b"1", b"1\n123\n"), (b"123.4", b"1\n123.4\n123\n")])
def test_a_follower_never_joins_a_lines_start_to_the_whole_line(serve, env, monkeypatch, start, followed):
    codec = runpy.run_path(Path(__file__).with_name("rounding_codec.py"))["Rounding"]()
    monkeypatch.setattr("streamd.archive.reader.codec_to_decode", lambda *_: codec)
    daemon = serve(HTTP + ROUTE, env=env)
    daemon.post("a", b"1\n" + start)
    with (
        StoreReader(daemon.store) as store,
        contextlib.closing(StreamCursor(store, "a", EVERYTHING, pytest.fail)) as reading,
    ):
        before = b"".join(reading.read())
        daemon.post("a", b"123.45\n".removeprefix(start))
        daemon.stop()
        assert before + b"".join(reading.read()) == followed


def test_lossy_files_are_restored_with_a_warning_and_never_deleted(serve, run, env, tmp_path):
    files = {"a.log": numbers(0, 20), "b.log": numbers(5, 700)[:-1], "c.log": b"", "exact.log": b"1\n"}
    (tmp_path / "run").mkdir()
    for name, content in files.items():
        (tmp_path / "run" / name).write_bytes(content)
    watch = (
        '[[watch]]\npath = "run"\ninclude = ["*.log"]\nsettle = "1ms"\ndelete = true\ndelete_after = "1ms"\n'
    )
    daemon = serve(watch + ROUTE, env=env)
    daemon.stop()
    assert len(daemon.events("source kept", cause="its copy is lossy")) == 3
    assert {path.name for path in (tmp_path / "run").iterdir()} == files.keys() - {"c.log"}
    assert run("restore", "--store", "store", "-o", "out").stderr.count(b"lossy copy: decimals are") == 3
    assert {path.name: path.read_bytes() for path in (tmp_path / "out" / "run").iterdir()} == {
        name: rounded(content) for name, content in files.items()
    }


@pytest.mark.parametrize("cut", [None, -1], ids=["whole", "no last line end"])
def test_a_lossy_pair_keeps_its_files_apart(run, tmp_path, cut):
    first, second = numbers(0, 400)[:cut], numbers(1000, 400, b"%d.125\n")
    (tmp_path / "1").write_bytes(first)
    (tmp_path / "2").write_bytes(second)
    assert b"lossy" in run("compress", "--codec", "rounding", "--rm", "1", "--mate", "2").stderr
    run("decompress", "1.smd", "-o", "a", "--mate", "b")
    assert [(tmp_path / name).read_bytes() for name in "ab1"] == [rounded(first), rounded(second), first]
    assert json.loads(run("info", "--json", "1.smd").stdout)["codecs"][0]["distribution"] == "rounding"


def test_a_store_is_read_with_its_own_copy_of_a_model(cli, tmp_path):
    codec, sample, store = codec_named("zstd"), numbers(0, 300), tmp_path / "store"
    options = codec.preset("default")
    lessons = [Lesson(sample, codec.encoder(options).encode(sample).payload)]
    model = tmp_path / "model"
    model.write_bytes(Model("zstd", codec.version, msgspec.structs.asdict(options), lessons).to_bytes())
    kept = Attachments(model=model).keep_in(layout.attachments_path(store), codec)
    model.unlink()
    (store / "a").mkdir()
    with (
        (store / "a" / "00000000-0.smd").open("wb") as file,
        Writer(file.write, Settings(attachments=kept)) as writer,
    ):
        writer.write(sample)
    assert cli("cat", "--store", "store", "a").stdout == sample
    kept.model.unlink()
    assert b"needs the model 'model'" in cli("cat", "--store", "store", "a", code=1).stderr
