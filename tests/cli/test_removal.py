"""`--rm` deletes only what is safe elsewhere and can no longer change."""

import errno
import fcntl
import os

import pytest

import streamd
from streamd import open_writers
from streamd.cli import removal
from streamd.cli.streams import open_input

TEXT = b"a line\n" * 100


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "x.log").write_bytes(TEXT)
    return path


def refuse_leases(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "fcntl", refuse)


def test_a_file_that_is_being_written_is_kept(cli, log):
    with log.open("ab"):
        assert b"x.log is open for writing" in cli("compress", "--rm", "x.log", code=1).stderr
    with log.open("rb"):
        cli("compress", "--rm", "x.log")
    assert not log.exists()


def test_neither_of_a_pair_goes_while_one_is_written(cli, log, tmp_path):
    with (tmp_path / "y.log").open("wb"):
        cli("compress", "--rm", "x.log", "--mate", "y.log", code=1)
    assert log.exists()


def test_a_writer_that_comes_late_is_seen_too(log):
    with open_input(str(log)) as source:
        assert removal.may_delete(source)
        with log.open("ab"), pytest.raises(streamd.StreamdError, match="open for writing"):
            removal.may_delete(source)


def test_a_writer_is_found_on_a_file_system_without_leases(log, monkeypatch):
    refuse_leases(monkeypatch, errno.EINVAL)
    with log.open("rb") as file:
        assert not open_writers.has_known_writer(file.fileno())
        with log.open("ab"):
            assert open_writers.has_known_writer(file.fileno())


def test_another_users_file_is_kept(log, monkeypatch, capsys):
    refuse_leases(monkeypatch, errno.EACCES)
    with open_input(str(log)) as source:
        assert not removal.may_delete(source)
    assert "only its owner" in capsys.readouterr().err


def test_a_link_and_its_target_are_kept(cli, log, tmp_path):
    (link := tmp_path / "link").symlink_to(log)
    assert b"link is kept: it is a symbolic link" in cli("compress", "--rm", "link").stderr
    assert link.read_bytes() == TEXT


def test_an_archive_goes_only_once_its_content_is_in_a_file(cli, log, tmp_path):
    cli("compress", "--rm", "x.log")
    assert b"keeps the archive" in cli("decompress", "--rm", "-c", "x.log.smd").stderr
    cli("decompress", "-k", "x.log.smd", "-o", "copy")
    cli("decompress", "--rm", "-k", "x.log.smd", code=2)
    cli("decompress", "--rm", "x.log.smd")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"x.log": TEXT, "copy": TEXT}


def test_a_damaged_archive_is_kept(cli, tmp_path):
    (archive := tmp_path / "x.smd").write_bytes(streamd.compress(TEXT)[:-1])
    cli("decompress", "--rm", "x.smd", code=1)
    assert list(tmp_path.iterdir()) == [archive]
