"""The process that copies a route's reference and model to the store, and has the codec index them."""

import os
import sys
from pathlib import Path

import msgspec

from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.sdk import StreamdError


def main() -> None:
    os.nice(10)
    copies, name, level, values, *paths = msgspec.json.decode(sys.stdin.buffer.read())
    given = Attachments(*(path and Path(path) for path in paths))
    try:
        codec, options = Settings(name, level, values, given).resolve(b"")
        kept = given.keep_in(Path(copies), codec)
        kept.attach(codec, options)[0].encoder()  # so that what does not fit is found here
    except (StreamdError, OSError) as error:
        sys.exit(str(error))
    print(msgspec.json.encode([codec.name, kept.reference, kept.model], enc_hook=str).decode())


if __name__ == "__main__":
    main()
