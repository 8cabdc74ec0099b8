import errno
import gzip
import io
import tempfile

import numpy as np
import pytest

import fastq_samples as samples
import streamd


def test_text_and_binary_files_work_like_gzips(tmp_path):
    path = tmp_path / "notes.smd"
    with streamd.open(path, "wt") as file:
        file.write("größe\n")
    with streamd.open(path, "ab") as file:
        file.write(b"more\n")
    with streamd.open(path, "rt") as file:
        assert list(file) == ["größe\n", "more\n"]
    with streamd.open(str(path)) as file:
        assert (file.read(2), file.readline(), file.read(), file.read()) == (
            b"gr",
            "öße\n".encode(),
            b"more\n",
            b"",
        )
    with pytest.raises(FileExistsError):
        streamd.open(path, "x")


def test_input_is_stored_exactly_as_given():
    packed = gzip.compress(samples.short_reads(10))
    assert streamd.decompress(streamd.compress(packed)) == packed
    array = np.arange(12, dtype=np.int16).reshape(3, 4)
    assert streamd.decompress(streamd.compress(array)) == array.tobytes()


def test_a_file_object_is_left_open():
    file = io.BytesIO()
    streamd.open(file, "wb").close()
    assert streamd.decompress(file.getvalue()) == b""


@pytest.mark.parametrize(("mode", "data"), [("wb", b"half"), ("wt", "half")])
def test_a_write_that_ends_in_an_exception_leaves_no_finished_archive(tmp_path, mode, data):
    path = tmp_path / "x.smd"
    with pytest.raises(KeyError), streamd.open(path, mode) as file:
        file.write(data)
        file.flush()
        raise KeyError
    with pytest.raises(streamd.DamagedError, match="cut short"):
        streamd.decompress(path.read_bytes())
    with pytest.raises(streamd.DamagedError, match="cut short"):
        streamd.open(path, "ab")


def test_a_damaged_archive_fails_every_read():
    with streamd.open(io.BytesIO(streamd.compress(b"data")[:-1])) as file:
        for _ in range(2):
            with pytest.raises(streamd.DamagedError):
                file.read()


def test_every_flipped_bit_and_every_cut_of_a_fastq_archive_is_an_error():
    archive = streamd.compress(samples.short_reads(2), level="fast", options={"chunk_size": 1})
    for at in range(len(archive)):
        flipped = [archive[:at] + bytes([archive[at] ^ 1 << bit]) + archive[at + 1 :] for bit in range(8)]
        for damaged in (archive[:at], *flipped):
            with pytest.raises(streamd.DamagedError):
                streamd.decompress(damaged, threads=1)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"codec": "rar"}, "no codec named 'rar'"),
        ({"level": "best"}, "no level"),
        ({"max_memory": 1000}, "max-memory"),
    ],
)
def test_a_bad_choice_is_named(how, cause):
    with pytest.raises(streamd.StreamdError, match=cause):
        streamd.compress(b"data", **how)


def test_a_reader_refuses_an_archive_that_needs_too_much_memory():
    with pytest.raises(streamd.StreamdError, match="max-memory"):
        streamd.decompress(streamd.compress(samples.record(), level="max"), max_memory=100 << 20)


def test_a_raw_file_that_takes_a_little_at_a_time_gets_everything():
    class Trickle(io.RawIOBase):
        data = b""

        def write(self, data):
            self.data += bytes(data[:7])
            return min(len(data), 7)

    file = Trickle()
    with streamd.open(file, "wb") as archive:
        archive.write(samples.short_reads(5))
    assert streamd.decompress(file.data) == samples.short_reads(5)


def test_a_reader_seeks_as_a_plain_file_does():
    content = samples.short_reads(300)
    file = io.BytesIO(b"before" + streamd.compress(content, options={"chunk_size": 9000}))
    file.seek(6)
    plain = io.BytesIO(content)
    with streamd.open(file) as archive:
        for place in [
            (50_000, 0),
            (-30_000, 1),
            (-10, 2),
            (3, 0),
            (20_000, 1),
            (0, 2),
            (-(10**9), 2),
            (0, 0),
        ]:
            assert archive.seek(*place) == plain.seek(*place)
            assert (archive.read(100), archive.tell()) == (plain.read(100), plain.tell())
        assert archive.read() == plain.read()


def test_a_reader_seeks_in_a_wrapped_file(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        file.write(streamd.compress(b"abc"))
        file.seek(0)
        with streamd.open(file) as archive:
            assert (archive.seek(-1, io.SEEK_END), archive.read()) == (2, b"c")


def test_nothing_is_taken_after_a_failed_flush():
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "full")

    with streamd.open(Full(), "wb") as archive:
        archive.write(b"first\n")
        with pytest.raises(OSError, match="full"):
            archive.flush()
        with pytest.raises(streamd.StreamdError, match="earlier failure"):
            archive.write(b"second\n")


def test_numpy_saves_to_an_archive_and_loads_from_it(tmp_path):
    array = np.arange(60_000, dtype=np.int32).reshape(-1, 3)
    with streamd.open(tmp_path / "x.npy.smd", "wb") as file:
        np.save(file, array)
    with streamd.open(tmp_path / "x.npy.smd") as file:
        assert np.array_equal(np.load(file), array)
