"""The payloads of each kind of message in a gateway's mix, without their times: sizes and speeds."""

import argparse
import itertools
import time
from pathlib import Path

import zstandard

from report import print_table
from streamd.codecs.registry import Settings
from streamd.sdk import MessageBatch
from telemetry_samples import KINDS, payloads


def row_of(kind: str, count: int, corpus: Path | None) -> list[str]:
    messages = payloads(kind, count, corpus)
    ends = list(itertools.accumulate(len(message) + 1 for message in messages))
    batch = MessageBatch(b"\n".join([*messages, b""]), ends, [kind] * count)
    codec, options = Settings().resolve(batch)
    started = time.process_time()
    payload = codec.encoder(options).encode(batch).payload
    encoded = time.process_time()
    peer = len(zstandard.compress(batch, 19))
    peer_seconds = time.process_time() - encoded
    assert codec.decoder(options).decode(payload, len(batch)) == batch
    sizes = (f"{size:,}" for size in (len(batch) - count, peer, len(payload)))
    speeds = (f"{len(batch) / seconds / 1e6:.1f}" for seconds in (encoded - started, peer_seconds))
    return [kind, codec.name, *sizes, f"{len(payload) / peer:.2f}", *speeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="?", help="for real readings")
    parser.add_argument("--count", type=int, default=1200)
    args = parser.parse_args()
    print_table(
        ["Kind", "Codec", "Payloads", "zstd -19", "streamd", "Ratio", "MB/s", "zstd's MB/s"],
        (row_of(kind, args.count, args.corpus) for kind in KINDS),
    )


if __name__ == "__main__":
    main()
