"""After each of a daemon's random steps, every reader gives the model's bytes or names what it lacks."""

import gzip
import hashlib
import itertools
import os
import random
import re
import shutil
import subprocess

import pytest

import forked_commands
from daemon_probes import HTTP, append, flip, journal, watching
from harness import Daemon, wait_for
from streamd.store import layout

STEPS = 30
SEEDS = range(int(os.environ.get("STREAMD_SEEDS", 3)))
STEP_WEIGHTS = {
    "post": 4,
    "write": 5,
    "add_file": 2,
    "rotate": 3,
    "kill": 2,
    "stop": 2,
    "expire": 1,
    "back_up": 2,
    "harm": 1,
}


def run_command(folder, *args):
    """Gives the exit code and both outputs, and keeps the errors for a failing test to show."""
    result = forked_commands.run([*map(str, args)], b"", folder)
    (folder / "stderr").write_bytes(result.stderr)
    assert b"Traceback" not in result.stderr, result.stderr.decode()
    return result.returncode, result.stdout, result.stderr.decode()


def lines_of(data):
    return sorted(data.splitlines())


class World:
    """Every line is unique, so a doubled or a missing one shows."""

    def __init__(self, folder, daemon, dice):
        self.folder, self.daemon, self.dice = folder, daemon, dice
        self.run, self.numbers = folder / "run", itertools.count()
        self.posted = self.written = b""
        self.backed_up = None
        self.is_harmed = False

    def configure(self, more=""):
        packer = f"close_size = {self.dice.choice([1, 2000, 10**9])}\n"
        self.daemon.configure(watching('include = ["*.log"]', packer, settle="20ms") + HTTP + more)

    def lines(self):
        count = self.dice.choice([1, 5, 200])
        return b"".join(
            b"line %d: %x\n" % (next(self.numbers), self.dice.getrandbits(64)) for _ in range(count)
        )

    def post(self):
        body = self.lines()
        assert self.daemon.post("a", body) == 200
        self.posted += body

    def write(self, name="app.log", then=lambda: None):
        append(self.run / name, lines := self.lines())
        self.written += lines
        written_at = (self.run / name).stat().st_mtime_ns
        then()

        def is_seen():
            """Of what the daemon has not seen, no reader can know."""
            with journal(self.daemon) as database:
                query = "SELECT 1 FROM unstored WHERE size AND mtime_ns >= ?"
                is_waiting = database.execute(query, [written_at]).fetchall()
            return is_waiting or lines.splitlines()[-1] in self.command("cat", "run*")[1]

        wait_for(is_seen)

    def add_file(self):
        self.write(f"sub/{next(self.numbers)}.log")

    def rotate(self):
        how = self.dice.choice(["create", "copytruncate"])
        (self.folder / "rotate.conf").write_text(f"{self.run}/app.log {{\nrotate 99\ncompress\n{how}\n}}\n")
        (self.folder / "rotate.conf").chmod(0o644)
        command = [self.logrotate, "-f", "-s", "state", "rotate.conf"]
        self.write(then=lambda: subprocess.run(command, cwd=self.folder, check=True))

    def kill(self):
        self.daemon.kill()
        self.check()
        self.daemon.start()

    def stop(self):
        self.daemon.stop()
        self.check(must_succeed=not self.is_harmed)
        self.configure()
        self.daemon.start()

    def expire(self):
        self.daemon.stop()
        self.configure('[[route]]\nmatch = "a"\nmax_age = "1ms"')
        self.daemon.start()
        wait_for(lambda: not self.daemon.archives("a/*.smd"))
        self.daemon.stop()
        self.configure()
        self.daemon.start()

    def back_up(self):
        code, _, errors = run_command(self.folder, "backup", "--store", "store", "copy")
        assert code == 0 or (code == 1 and self.is_harmed and re.search("missing|damaged|changed", errors)), (
            errors
        )
        if self.backed_up is not None:  # nothing that it held has gone
            assert set(lines_of(self.backed_up)) <= set(lines_of(self.read_backup()))
        self.backed_up = self.read_backup()
        if code == 0:
            self.check_stream("copy")

    def read_backup(self):
        return run_command(self.folder, "cat", "--store", "copy", "a")[1]

    def harm(self):
        if archives := self.daemon.archives():
            path, self.is_harmed = self.dice.choice(archives), True
            harms = [
                path.unlink,
                lambda: flip(path, self.dice.random()),
                lambda: os.truncate(path, path.stat().st_size // 2),
            ]
            self.dice.choice(harms)()

    def check(self, must_succeed=False):
        codes = [self.check_stream("store"), *self.check_folder()]
        assert not (must_succeed and any(codes)), (codes, (self.folder / "stderr").read_text())

    def command(self, *args, store="store"):
        code, output, errors = run_command(self.folder, *args, "--store", store)
        assert code in (0, 1), errors
        assert (
            code == 0 or re.search(r"streamd: (?!warning).*\b(run|a)\b", errors) or b"MUST BE KEPT" in output
        ), errors
        return code, output, errors

    def check_stream(self, store):
        code, output, errors = self.command("cat", "a", store=store)
        expected = bytearray(self.posted)
        gone = [(0, int(end)) for end in re.findall(r"the first (\d+) bytes", errors)]
        gone += [
            (int(start), int(last) + 1)
            for start, last in re.findall(r"bytes (\d+) to (\d+) have expired", errors)
        ]
        for start, end in sorted(gone, reverse=True):
            assert (
                any(end <= each.end for each in layout.expired_in(self.folder / store / "a"))
                or end <= self.expired_to()
            )
            del expected[start:end]
        assert (
            output == expected
            if code == 0
            else self.is_harmed and set(lines_of(output)) <= set(lines_of(self.posted))
        )
        return code

    def expired_to(self):
        with journal(self.daemon) as database:
            return max(
                (
                    int(end)
                    for (end,) in database.execute("SELECT place FROM cursors WHERE owner = 'expired/a'")
                ),
                default=0,
            )

    def check_folder(self):
        for glob in ("run*", "run/*.log*"):
            code, output, _ = self.command("cat", glob)
            assert code or lines_of(output) == lines_of(self.written)
            yield code
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        code, _, _ = self.command("restore", "run", "-o", "out")
        restored = {path: path.read_bytes() for path in self.folder.glob("out/run/**/*") if path.is_file()}
        if code == 0:
            plain = (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data for data in restored.values())
            assert lines_of(b"".join(plain)) == lines_of(self.written)
        yield code
        code, output, _ = self.command("ls", "run", "--manifest")
        if code == 0 and self.daemon.process.poll() is not None:  # or it may have moved on since `restore`
            digests = {
                f"{hashlib.md5(data).hexdigest()}  {path.relative_to(self.folder / 'out')}"
                for path, data in restored.items()
            }
            assert output and set(output.decode().splitlines()) <= digests
        yield code
        code, _, _ = self.command("verify", "run")
        if code == 0 and self.daemon.process.poll() is not None:
            assert self.command("cat", "run*")[0] == 0
        yield code


@pytest.mark.parametrize("seed", SEEDS)
def test_a_reader_gives_the_models_bytes_or_names_what_is_missing(tmp_path, run, program, seed):
    dice = random.Random(seed)
    with Daemon(tmp_path) as daemon:
        world = World(tmp_path, daemon, dice)
        world.logrotate = program("logrotate")
        world.configure()
        daemon.start()
        for step in ["post", "write", *dice.choices([*STEP_WEIGHTS], STEP_WEIGHTS.values(), k=STEPS), "stop"]:
            print(step)
            getattr(world, step)()
            world.check() if world.written else None
