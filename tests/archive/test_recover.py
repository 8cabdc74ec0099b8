import contextlib
import os
import random

import pytest

import streamd
from streamd.archive.archive_file import LocalFile
from streamd.archive.records import Header, Position, frame
from streamd.archive.walker import Walker, salvage
from streamd.sdk import pack_varint

CONTENT = random.Random(0).randbytes(900)


def compress(content):
    return streamd.compress(content, codec="zstd", options={"chunk_size": 100, "segment_size": 300})


def recovered(path, data):
    path.write_bytes(data)
    losses = []
    with (
        path.open("rb") as file,
        contextlib.closing(Walker(LocalFile(file.fileno()), growing=False)) as walker,
    ):
        return [
            (found.offset, found.data) for found in salvage(walker, lambda _: True, losses.append)
        ], losses


def test_damage_anywhere_costs_one_segment_at_most_and_is_named(tmp_path):
    data = compress(CONTENT)
    for at in range(len(data)):
        pieces, losses = recovered(tmp_path / "a", data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        assert all(piece == CONTENT[offset : offset + len(piece)] for offset, piece in pieces)
        saved = [offset + n for offset, piece in pieces for n in range(len(piece))]
        [loss] = losses
        lost = range(loss.start, len(CONTENT) if loss.end is None else loss.end)
        assert len(lost) <= 300
        assert sorted([*saved, *lost]) == list(range(len(CONTENT)))


def test_an_archive_stored_inside_is_not_mistaken_for_a_segment(tmp_path):
    inner = streamd.compress(random.Random(1).randbytes(200), codec="zstd")
    content = CONTENT + inner + CONTENT[::-1]
    data = bytearray(streamd.compress(content, codec="zstd"))
    assert inner in data
    data[200] ^= 1
    pieces, losses = recovered(tmp_path / "a", data)
    assert (pieces, len(losses)) == ([], 1)


def test_a_long_header_is_found_after_damage(tmp_path):
    options = {"dtype": ",".join(["i2", "u1"] * 12_000), "chunk_size": 450, "segment_size": 450}
    data = bytearray(streamd.compress(CONTENT, level="fast", options=options))
    data[100] ^= 1
    assert recovered(tmp_path / "a", data)[0] == [(450, CONTENT[450:])]


def test_false_lengths_do_not_make_the_search_quadratic(tmp_path, monkeypatch):
    headers = (frame(Header("zstd", 1, [], 0, index), Position()) for index in range(300))
    data = b"".join(header + pack_varint(16 << 20) for header in headers) + bytes(4 << 20)
    monkeypatch.setattr("streamd.archive.walker._LEAST_BUDGET", 0)
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: sizes.append(len(piece := pread(*args))) or piece)
    pieces, losses = recovered(tmp_path / "a", data)
    assert (pieces, losses[-1].end) == ([], None)
    assert sum(sizes) < 100 * len(data)


@pytest.mark.parametrize("damage", ["flip", "cut", "none"])
def test_the_command_saves_the_rest_and_names_the_range(cli, tmp_path, damage):
    data = bytearray(compress(CONTENT))
    at = data.index(CONTENT[400:420])
    data[at] ^= damage == "flip"
    (tmp_path / "a.smd").write_bytes(data[:at] if damage == "cut" else data)
    result = cli("recover", "a.smd", "-o", "out", code=int(damage != "none"))
    expected, message = {
        "flip": (CONTENT[:400] + CONTENT[600:], b"bytes 400 to 599 are lost"),
        "cut": (CONTENT[:400], b"any bytes from 400 on are lost"),
        "none": (CONTENT, b""),
    }[damage]
    assert (tmp_path / "out").read_bytes() == expected
    assert message in result.stderr
