from daemon_probes import ZSTD
from fleet_bench import stored_messages
from harness import wait_for

SOURCE = '[[source]]\nkind = "counting"\nname = "bench"\noptions = {{ to = {} }}\n'


def test_a_plugins_source_goes_on_from_its_cursor_after_failures_kills_and_reloads(serve, faulty):
    daemon = serve(SOURCE.format(25) + ZSTD, env=faulty)
    assert daemon.wait_event("source is failing")["cause"] == "ValueError: told to"
    daemon.kill()
    daemon.start()
    wait_for(lambda: daemon.read("bench/end"))
    daemon.configure(SOURCE.format(28) + ZSTD)
    daemon.reload()
    wait_for(lambda: b"28" in stored_messages(daemon)["../numbers"])
    daemon.stop()
    assert stored_messages(daemon)["../numbers"] == [b"%d" % number for number in range(1, 29)]
    assert (daemon.streams(), daemon.read("bench/end")) == (["bench/%2E./numbers", "bench/end"], b"done")


def test_check_config_checks_a_sources_options(cli, faulty, tmp_path):
    (tmp_path / "c.toml").write_text('store = "s"\n' + SOURCE.format('"many"'))
    assert b"at `to`" in cli("check-config", "c.toml", code=1, env=faulty).stderr
