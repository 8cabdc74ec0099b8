"""Prints the SHA-256 of each golden archive's content, and of a new archive of it with the same options.

It is a script, so that any build of streamd can run it.
"""

import hashlib
import json
import os
import sys
import warnings
from pathlib import Path

import streamd
from streamd.archive.marks import Arrivals
from streamd.archive.messages import write_marked_chunk
from streamd.archive.reader import read_records
from streamd.archive.records import Marks
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings, codec_named, name_options

SLOW_BUT_NEEDED = {
    "dna/aligned-max.smd",
    "text/segments-max.smd",
    "image/no-network-fast.smd",
    "titles-max.smd",
}


def digests(archive, attachments):
    content = streamd.decompress(archive.read_bytes(), threads=1, **attachments)
    with archive.open("rb") as file:
        header, first, *_ = read_records(file.read)
    options = {} if "model" in attachments else name_options(codec_named(header.codec), header.options)
    head = content[: 2000 if header.codec == "text" else 40_000]  # more would take minutes under an emulator
    new = streamd.compress(head, codec=header.codec, options=options, threads=1, **attachments)
    if isinstance(first, Marks) and isinstance(first.marks[0], Arrivals):  # they tell where its messages end
        with Writer((parts := []).append, Settings(header.codec, options=options)) as writer:
            write_marked_chunk(writer, content, first.marks)
        new += b"".join(parts)
    return {"content": hashlib.sha256(content).hexdigest(), "new": hashlib.sha256(new).hexdigest()}


def is_wanted(name, entry):
    """An emulator takes minutes over the level `max` and over numpy, so it can be given a few of those."""
    is_slow = entry["level"] == "max" or name.startswith("image/")
    return (
        not is_slow
        or name.startswith("sensor/")
        or name in SLOW_BUT_NEEDED
        or not os.environ.get("STREAMD_FEWER_GOLDEN")
    )


def main(folders):
    warnings.simplefilter("ignore", streamd.InputWarning)
    found = {}
    for folder in folders:
        for name, entry in json.loads((folder / "archives.json").read_text()).items():
            if not is_wanted(name, entry):
                continue
            attachments = {kind: folder / entry[kind] for kind in ("reference", "model") if kind in entry}
            found[name] = digests(folder / name, attachments)
    print(json.dumps(found))


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
