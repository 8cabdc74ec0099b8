"""Third parties' plugins, sound and not."""

import pytest

TEXT = b"a line\n" * 100

PLUGIN = """
from streamd.sdk import Codec, Coded, Decoder, Encoder, Options, hookimpl

class Packer(Encoder):
    def encode(self, chunk): return Coded(chunk[::-1])

class Unpacker(Decoder):
    def decode(self, payload, size): return payload[::-1]

class Mirror(Codec):
    name, version, summary = "mirror", 1, "for tests"
    def preset(self, level): return Options()
    def encoder(self, options): return Packer()
    def decoder(self, options): return Unpacker()
    def memory(self, options, size): return 1

@hookimpl
def register_codecs(register): register(Mirror())
"""

SECOND_VERSION = """
import zlib

class Deflater(Encoder):
    def encode(self, chunk): return Coded(zlib.compress(chunk))

class Inflater(Decoder):
    def decode(self, payload, size): return zlib.decompress(payload)

class Second(Mirror):
    version = 2
    def encoder(self, options): return Deflater()
    def decoder(self, options): return Inflater()

@hookimpl
def register_codecs(register): register(Second())
"""

RENAMED = PLUGIN + "Mirror.name = 'other'\n"


@pytest.fixture
def installed(tmp_path_factory):
    """Makes an environment with a distribution for each keyword, whose module has that source."""

    def install(**sources):
        site = tmp_path_factory.mktemp("site")
        for name, source in sources.items():
            (site / f"{name}.py").write_text(source)
            (info := site / f"{name}-1.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[streamd]\n{name} = {name}\n")
        return {"PYTHONPATH": str(site)}

    return install


def test_plugins_that_cannot_be_used_are_reported_and_skipped(cli, installed):
    faults = {
        "lacking": ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        "leaving": ("raise SystemExit('two\\nlines')", "SystemExit: two lines"),
        "future": (RENAMED + "STREAMD_API = 2", "version 2 of the plugin API, and this is version 1"),
        "usurper": (PLUGIN + "Mirror.name = 'zstd'", "streamd already has a codec named 'zstd'"),
        "twin": (PLUGIN, "sound already has a codec named 'mirror'"),
        "misspelled": (RENAMED + "@hookimpl\ndef register_codec(register): ...", "unknown hook"),
        "unmarked": (RENAMED.replace("@hookimpl", ""), "registers nothing"),
        "classy": (RENAMED.replace("register(Mirror())", "register(Mirror)"), "not an instance of Codec"),
        "unversioned": (RENAMED + "del Mirror.version", "version"),
        "ancestral": (RENAMED + "Mirror.earlier_versions = lambda self: [1]", "earlier_versions"),
        "halfway": (RENAMED + "@hookimpl\ndef register_sources(register): register(1)", "instance of Source"),
    }
    env = installed(sound=PLUGIN, **{name: source for name, (source, _) in faults.items()})
    result = cli("codecs", env=env)
    warnings = result.stderr.decode().splitlines()
    assert len(warnings) == len(faults)
    for warning, (name, (_, cause)) in zip(warnings, sorted(faults.items()), strict=True):
        assert f"skipped the plugin '{name}' of {name}: " in warning
        assert cause in warning
    listed = dict(line.split(maxsplit=1) for line in result.stdout.decode().splitlines())
    assert "other" not in listed
    assert "Zstandard" in listed["zstd"]
    archive = cli("compress", "--codec", "mirror", input=TEXT, env=env).stdout
    assert cli("decompress", input=archive, env=env).stdout == TEXT


def test_built_in_codecs_run_no_third_partys_code(cli, installed):
    env = installed(fatal="import os; os._exit(9)")
    assert cli("decompress", input=cli("compress", input=TEXT, env=env).stdout, env=env).stdout == TEXT


def test_what_a_plugin_prints_on_import_stays_out_of_the_data(cli, installed):
    env = installed(chatty=PLUGIN + "print('loaded')")
    packed = cli("compress", "--codec", "mirror", input=TEXT, env=env)
    assert packed.stderr == b"loaded\n"
    assert cli("decompress", input=packed.stdout, env=env).stdout == TEXT


def test_what_a_codec_prints_at_work_stays_out_of_the_data(cli, installed):
    env = installed(chatty=PLUGIN.replace("): return payload", "): print('decoding'); return payload"))
    packed = cli("compress", "--codec", "mirror", input=TEXT, env=env)
    result = cli("decompress", input=packed.stdout, env=env)
    assert (result.stdout, result.stderr) == (TEXT, b"decoding\n")


def test_a_command_that_clashes_or_fails_is_reported_and_skipped(cli, installed):
    hook = """
import click
hello = click.Command("hello", callback=lambda: print("hello there"))

@hookimpl
def register_commands(register):
    register("hello", "extras:hello")
    register("compress", "extras:hello")
    register("absent", "no_such_module:command")
    register("plain", "extras:Mirror")
"""
    env = installed(extras=PLUGIN + hook)
    result = cli("--help", env=env)
    assert b"skipped the command 'compress' of extras" in result.stderr
    assert b"skipped the command 'absent' of extras" in result.stderr
    assert b"extras:Mirror is not a click command" in result.stderr
    assert cli("hello", env=env).stdout == b"hello there\n"


def test_an_archive_names_the_distribution_of_its_codec(cli, installed):
    archive = cli("compress", "--codec", "mirror", input=TEXT, env=installed(Fine_Codecs=PLUGIN)).stdout
    assert b"needs the distribution 'fine-codecs'" in cli("decompress", input=archive, code=1).stderr
    assert b"fine-codecs" in cli("info", "-", input=archive).stdout
    refusal = cli("decompress", input=archive, env=installed(namesake=PLUGIN), code=1)
    assert b"'fine-codecs', and the one installed is that of namesake" in refusal.stderr
    assert not refusal.stdout


def test_a_codec_decodes_the_versions_that_it_declares(cli, installed):
    first, forgetful = installed(fine=PLUGIN), installed(fine=PLUGIN + SECOND_VERSION)
    second = installed(fine=PLUGIN + SECOND_VERSION + "Second.earlier_versions = lambda self: [Mirror()]")
    old, new = (cli("compress", "--codec", "mirror", input=TEXT, env=env).stdout for env in (first, second))
    assert len(new) < len(old)
    assert cli("decompress", input=old + new, env=second).stdout == TEXT * 2
    assert b"version 2  for tests; from fine; decodes version 1" in cli("codecs", env=second).stdout
    assert b"install a newer release" in cli("decompress", input=new, env=first, code=1).stderr
    assert b"install an older release" in cli("decompress", input=old, env=forgetful, code=1).stderr
