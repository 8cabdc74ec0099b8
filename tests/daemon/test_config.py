import io
import socket
from types import SimpleNamespace

import pytest

from daemon_probes import HTTP, ZSTD
from harness import free_port, wait_for
from streamd import StreamdError
from streamd.archive.summary import summarize
from streamd.daemon import config
from streamd.daemon.http.app import ADMIT, HttpApp

NATS = '[[nats]]\nurl = "nats://127.0.0.1"\nstream = "S"\npartitions = '


def load(tmp_path, text):
    (tmp_path / "c.toml").write_text(f'store = "store"\n{text}')
    return config.load(tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stor = 1", "`stor`"),
        ('[packer]\nflush_after = "soon"', "`packer.flush_after`"),
        ("[packer]\nmemory = -1", "`packer.memory`"),
        ("[limits]\nconnections = 0", "`limits.connections`"),
        ('[[watch]]\npath = "a"\ninclude = "*.fq"', r"`watch\[0\].include`"),
        ('[[route]]\nmatch = "a"\nshards = 2', "`group`"),
        ('[[watch]]\npath = "store/a"', "inside the store"),
        ('[[watch]]\npath = "a/run"\n[[watch]]\npath = "b/run"', "`name`"),
        ('[[watch]]\npath = "a"\nname = "../x"', r"`watch\[0\]`"),
        ('[[route]]\nmatch = "*"\nlevel = "best"', r"`route\[0\].level`"),
        ('[[route]]\nmatch = "*"\ncodec = "nope"', r"no codec named 'nope'.*`route\[0\]`"),
        ('[[route]]\nmatch = "*"\ncodec = "zstd"\noptions = {efort = 1}', "`efort`"),
        ('[[listen]]\nurl = "udp://127.0.0.1:1"', r"url.*`listen\[0\]`"),
        ('[[listen]]\nurl = "tcp://0.0.0.0:9000"\ntls_cert = "a"', "`tls_client_ca`"),
        ('[[http]]\nurl = "0.0.0.0:9000"', "`tls_cert`"),
        ('[[mqtt]]\nurl = "mqtt://localhost"\ntopics = ["a/#/b"]', "`topics`"),
        ('[[mqtt]]\nurl = "mqtt://localhost"\ntopics = ["a/+#"]', "`topics`"),
        (NATS + '["a.>", "*.b"]', "overlap"),
        (NATS + '["a..b"]', "subject filter"),
        ('[forward]\nurl = "http://centre.example"\ntoken_file = "t"', "`token_file` needs a url with https"),
        ('[[receive]]\nname = "a"\ntoken_file = "t"', "needs an `http`"),
        ('[[source]]\nkind = "nope"\nname = "a"', r"kind 'nope'.*`source\[0\]`"),
        ("[packer", "line 2|end of document"),
    ],
)
def test_the_key_at_fault_is_named(tmp_path, text, named):
    with pytest.raises(StreamdError, match=named):
        load(tmp_path, text)


def test_check_config(cli, tmp_path):
    (tmp_path / "c.toml").write_bytes(b'\xef\xbb\xbfstore = "s"\r\n[[watch]]\r\npath = "run"\r\n')
    assert b"is not a folder" in cli("check-config", "c.toml", code=1).stderr
    (tmp_path / "run").mkdir()
    assert b"ok (1 watch" in cli("check-config", "c.toml").stdout
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("settings", "token", "status"),
    [('tls_cert = "a"', "", 401), ('tls_cert = "a"', "secret", 400), ("allow_insecure = true", "", 400)],
)
async def test_writing_beyond_loopback_needs_the_token(tmp_path, settings, token, status):
    """The app is called directly, so nothing listens. A 400 for the bad name shows that it got in."""
    loaded = load(tmp_path, f'[[http]]\nurl = "0.0.0.0:9000"\nhosts = ["lab"]\n{settings}')
    services = SimpleNamespace(token="secret", monitor=SimpleNamespace(summary=None))
    app, sent = HttpApp(SimpleNamespace(config=loaded), services, loaded.http[0]), []

    async def send(message):
        sent.append(message)

    headers = [(b"host", b"lab:9000"), (b"authorization", f"Bearer {token}".encode())]
    scope = {"type": "http", "method": "POST", "scheme": "https", "headers": headers, ADMIT: lambda: None}
    await app(scope | {"path": "/v1/streams/.a", "raw_path": b"/v1/streams/.a"}, None, send)
    assert sent[0]["status"] == status


def test_a_reload_changes_routes_and_sources_and_a_bad_one_changes_nothing(serve):
    daemon, port = serve(HTTP), free_port()
    route = '[[route]]\nmatch = "logs/*"\ncodec = "zstd"\nlevel = "fast"\noptions = {effort = 7}\n'
    good = HTTP + route + ZSTD + f'[[listen]]\nurl = "tcp://127.0.0.1:{port}"'
    daemon.configure(good)
    daemon.reload()
    daemon.wait_event("reloaded")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for count, bad in enumerate(
            ["nonsense", f'[[listen]]\nurl = "tcp://127.0.0.1:{taken.getsockname()[1]}"'], 1
        ):
            daemon.configure(bad)
            daemon.reload()
            daemon.wait_event("reload refused", count)
    assert daemon.post("logs/a", b"text") == daemon.post("other", b"text") == 200
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"raw")
    daemon.stop()
    options = [summarize(io.BytesIO(path.read_bytes()).read).codecs[0].options for path in daemon.archives()]
    assert [(found["effort"], found["window_bits"]) for found in options] == [(7, 19), (3, 21), (3, 21)]


def test_a_reload_of_a_watch_neither_loses_nor_doubles(serve, tmp_path, reads):
    (tmp_path / "run").mkdir()
    watch = '[packer]\nflush_after = "10ms"\n[[watch]]\npath = "run"\n'
    (tmp_path / "run" / "a.fastq").write_bytes(first := reads(10))
    (tmp_path / "run" / "b.txt").write_bytes(second := reads(10))
    daemon = serve(watch)
    wait_for(lambda: daemon.read("run") == first)
    daemon.configure(watch + 'include = ["*"]')
    daemon.reload()
    daemon.wait_event("reloaded")
    daemon.stop()
    assert daemon.read("run") == first + second


def test_dna_at_level_max_fits_the_default_memory(serve, reads):
    daemon = serve('[[http]]\nurl = "127.0.0.1:0"\n[[route]]\nmatch = "*"\nlevel = "max"')
    daemon.post("a", content := reads(10))
    daemon.stop()
    assert (daemon.events("level lowered to fit packer.memory"), daemon.read("a")) == ([], content)


def test_a_model_that_fits_is_not_refused_for_its_working_memory(serve):
    route = '[[route]]\nmatch = "*"\ncodec = "sensor"\noptions = {state = 36000}'
    daemon = serve(f'[packer]\nmemory = "128MiB"\n[[http]]\nurl = "127.0.0.1:0"\n{route}')
    daemon.post("a", b"20.5\n")
    daemon.stop()
    assert (daemon.events("codec fault"), daemon.read("a")) == ([], b"20.5\n")


def test_memory_is_budgeted_by_the_preset_that_the_content_gets(serve, reads):
    daemon = serve(
        '[packer]\nmemory = "380MiB"\n[[http]]\nurl = "127.0.0.1:0"\n[[route]]\nmatch = "*"\nlevel = "max"'
    )
    daemon.post("genome", b">chr1\n" + b"GATTACA" * 20 + b"\n")
    daemon.post("reads", reads(10))
    daemon.stop()
    assert [event["stream"] for event in daemon.events("level lowered to fit packer.memory")] == ["reads"]


def test_a_secret_that_is_not_text_gives_one_line(cli, tmp_path):
    (tmp_path / "secret").write_bytes(b"\xff\xfe")
    (tmp_path / "c.toml").write_text(
        'store = "s"\n[[mqtt]]\nurl = "127.0.0.1"\ntopics = ["a"]\nusername = "u"\npassword_file = "secret"'
    )
    send = ["send", f"http://127.0.0.1:{free_port()}/v1/streams/a", "--token-file", "secret"]
    for command in (["check-config", "c.toml"], send):
        assert cli(*command, code=1).stderr.count(b"\n") == 1
