"""Whatever collectors send, finding its points, messages and lines loses no byte and adds none."""

from pathlib import Path

from targets import Target

from streamd.daemon.sources.syslog_messages import Frames, host_of
from streamd.store.line_protocol import runs_in, split_points
from streamd.store.lines import LINE_END, LineFeeds, LineSplitter

_POINTS = [[b'a\\ b,k=v f=1.5,s="x\ny",n=7i 17\r\n# note\n\nbad\nm v=t']]
_FRAMES = [[b"<1>Oct  1 22:14:15 host su: a\n<2>b", b"\0"], [b"13 <1>1 - h a\nb\n", b"5 <1>a", b"b9 <1>"]]
_PIECES = [[b"one\ntw", b"o", LINE_END, b'{\n"a": 1}', b"\0\1\n"]]


def _check_points(pieces: list[bytes]) -> None:
    body = b"".join(pieces)
    runs = list(runs_in(body, "ns"))
    assert b"".join(body[run.start : run.end] for run in runs) == body == b"".join(split_points(body))


def _check_frames(reads: list[bytes]) -> None:
    whole, cut = Frames(), Frames()
    messages = whole.add(b"".join(reads))
    assert [message for data in reads for message in cut.add(data)] == messages
    assert whole.rest() == cut.rest()
    assert not any("/" in (host_of(message) or "") for message in messages)


def _check_lines(pieces: list[bytes]) -> None:
    sent = b"".join(pieces)
    for has_points in (False, True):
        splitter = LineSplitter(has_points)
        records = [record for piece in pieces for record in splitter.add(0, piece)] + splitter.flush()
        assert b"".join(payload for _, payload in records) == sent
    output = LineFeeds().join(pieces)
    assert output.replace(b"\n", b"") == sent.replace(b"\n", b"")
    assert len(sent) <= len(output) <= len(sent) + pieces.count(LINE_END)


def line_protocol(_: Path) -> Target:
    return Target(list[bytes], lambda: _POINTS, _check_points)


def syslog(_: Path) -> Target:
    return Target(list[bytes], lambda: _FRAMES, _check_frames)


def lines(_: Path) -> Target:
    return Target(list[bytes], lambda: _PIECES, _check_lines)
