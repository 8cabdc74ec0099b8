"""The daemon chooses by evidence too, and again when the content changes."""

import random
import struct

import bam_samples
import streamd
from daemon_probes import EAGER, append, archived, headers, stored, watching
from harness import broker, publish, wait_for


def table(rows, seed=0):
    dice, level = random.Random(seed), 0
    return b"time,volts\n" + b"".join(
        b"%d,%.3f\n" % (row, level := level + dice.gauss(0, 0.1)) for row in range(rows)
    )


def test_each_file_of_a_folder_gets_its_own_codec(serve, run, reads, restore):
    files = {
        f"{number}.{kind}": reads(50) if kind == "fq" else table(500, number)
        for number in range(3)
        for kind in ("csv", "fq")
    }
    for name, content in files.items():
        append(run / name, content)
    daemon = serve(watching('include = ["*"]', settle="1ms"))
    wait_for(lambda: len(daemon.read("run")) == sum(map(len, files.values())))
    daemon.stop()
    assert ([header.codec for header in headers(daemon, "run")], restore()) == (["sensor", "dna"], files)


def test_fastq_that_arrives_after_a_sample_sheet_goes_to_dna(serve, run, reads):
    daemon = serve(watching('include = ["*"]'))
    append(run / "sheet.csv", sheet := table(3000))
    stored(daemon, sheet)
    append(run / "a.fq", reads(20))
    daemon.stop()
    assert [header.codec for header in headers(daemon, "run")] == ["sensor", "dna"]


def test_a_stream_changes_its_codec_with_its_content_and_only_then(serve, reads):
    daemon, size = serve(EAGER), 0
    for body in [table(2000, 1), table(2000, 2), reads(200), reads(200), reads(200)]:
        daemon.post("a", body)
        archived(daemon, size := size + len(body))
    daemon.stop()
    assert [header.codec for header in headers(daemon)] == ["sensor", "dna"]


def test_a_groups_binary_topics_have_a_stream_of_their_own_and_keep_their_order(serve, tmp_path, program):
    program("mosquitto")
    dice, sent = random.Random(0), []
    with broker(tmp_path) as port:
        daemon = serve(
            f'[[mqtt]]\nurl = "127.0.0.1:{port}"\ntopics = ["#"]\n[[route]]\nmatch = "*"\ngroup = "g"'
        )
        for frames in ([b"OK"], [struct.pack(">HH", n, 10) for n in range(300)], [b"OK"]):
            daemon.wait_event("subscribed")
            numbers = [
                (topic, b"%.2f" % dice.gauss(3 * ord(topic) + n / 9, 0.1))
                for n in range(300)
                for topic in "amz"
            ]
            publish(port, batch := [*numbers, *(("modbus", frame) for frame in frames)])
            sent += batch
            wait_for(
                lambda sent=sent: (
                    daemon.streams() and len(list(streamd.Store(daemon.store).records())) == len(sent)
                )
            )
            daemon.stop()
            daemon.start()
        daemon.stop()
    assert daemon.streams() == ["mqtt/%group/g/0-of-1", "mqtt/%group/g/0-of-1-binary"]
    assert {header.codec for header in headers(daemon, "mqtt/%group/g/0-of-1")} == {"sensor"}
    found = [record.payload for record in streamd.Store(daemon.store).records("mqtt/modbus")]
    assert found == [payload for topic, payload in sent if topic == "modbus"]


BINNING = '[[route]]\nmatch = "*"\ncodec = "dna"\noptions = {quality_bins = 4}\n'


def one_after_another(serve, run, files):
    daemon = serve(watching('include = ["*"]', settle="1ms") + BINNING)
    size = 0
    for name, content in files.items():
        append(run / name, bam_samples.bgzf(content) if name.endswith(".bam") else content)
        size += len(content)
        wait_for(lambda size=size: len(daemon.read("run") or b"") == size)
    daemon.stop()
    return daemon


def test_a_routes_codec_is_fitted_to_each_file_of_a_folder(serve, run, reads):
    bam = bam_samples.header() + bam_samples.aligned(40)
    daemon = one_after_another(serve, run, {"a.txt": b"a note\n", "b.bam": bam, "c.fq": reads(20)})
    assert ["bam" in header.options for header in headers(daemon, "run")] == [False, True, False]


def test_a_later_file_in_phred_64_is_not_binned(serve, run, reads, restore):
    old = b"@r\nACGTACGTAC\n+\nBBKQX^adhh\n" * 20
    one_after_another(serve, run, {"a.fq": reads(20), "b.fq": old})
    assert restore()["b.fq"] == old
