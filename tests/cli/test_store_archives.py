"""An archive from a store is not taken for one whole file unless it is one."""

import io

import pytest

from streamd.archive.marks import Damaged, FileCursor
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings


def archive_of(*pieces):
    """Each piece is a chunk: a file's number, where in it the piece starts, its bytes, and the status."""
    with Writer((archive := io.BytesIO()).write, Settings("zstd")) as writer:
        for number, start, data, status in pieces:
            size, name = start + len(data), b"run/%d" % number
            writer.mark(FileCursor(writer.offset, number, name, start, size, b"", status, None, 0o644, 0))
            writer.write(data)
            writer.flush()
    return archive.getvalue()


NOT_ONE_FILE = {
    "two files": ([(1, 0, b"a\n", "whole"), (2, 0, b"b\n", "whole")], b"several files"),
    "an empty file too": ([(1, 0, b"", "whole"), (2, 0, b"b\n", "whole")], b"several files"),
    "no start": ([(1, 5, b"a\n", "whole")], b"only part"),
    "no end": ([(1, 0, b"a\n", "open")], b"only part"),
    "cut": ([(1, 0, b"a\n", "open"), (1, 2, b"", "cut")], b"only part"),
    "a gap": ([(1, 0, b"a\n", "open"), (1, 3, b"b\n", "whole")], b"only part"),
}


@pytest.mark.parametrize("case", NOT_ONE_FILE)
def test_it_is_refused_with_nothing_written(cli, tmp_path, case):
    pieces, cause = NOT_ONE_FILE[case]
    (path := tmp_path / "a.smd").write_bytes(archive_of(*pieces))
    result = cli("decompress", "-c", "a.smd", code=1)
    assert not result.stdout and cause in result.stderr and b"streamd restore --store" in result.stderr
    assert cause in cli("decompress", "-o", "out", input=path.read_bytes(), code=1).stderr
    assert list(tmp_path.iterdir()) == [path]


def test_it_is_sound_and_can_be_recovered_with_a_warning(cli, tmp_path):
    (tmp_path / "a.smd").write_bytes(archive_of(*NOT_ONE_FILE["two files"][0]))
    cli("verify", "a.smd")
    result = cli("recover", "-c", "a.smd", code=1)
    assert result.stdout == b"a\nb\n" and b"several files" in result.stderr


def test_one_whole_file_comes_back_and_its_archive_stays(cli, tmp_path):
    renamed = 7, 100, b"", "whole"
    (tmp_path / "a.smd").write_bytes(archive_of(renamed, (1, 0, b"a\n", "open"), (1, 2, b"b\n", "whole")))
    assert b"a.smd is kept" in cli("decompress", "--rm", "a.smd").stderr
    assert (tmp_path / "a").read_bytes() == b"a\nb\n" and (tmp_path / "a.smd").exists()


def test_bytes_that_were_damaged_before_they_were_archived_are_never_ok(cli, tmp_path):
    with (tmp_path / "a.smd").open("wb") as file, Writer(file.write, Settings("zstd")) as writer:
        writer.mark(Damaged(2, 3))
        writer.write(b"a\n???\n")
    for command in (["verify"], ["decompress"], ["decompress", "-c"]):
        result = cli(*command, "a.smd", code=1)
        assert not result.stdout and b"bytes 2 to 4" in result.stderr
    result = cli("recover", "-c", "a.smd", code=1)
    assert result.stdout == b"a\n???\n" and b"bytes 2 to 4" in result.stderr
