"""How much work may be under way at once."""

import os
from typing import Any

import msgspec

from streamd.sdk import Codec, Options, StreamdError

DEFAULT_MAX_MEMORY = 4 << 30

# A chunk under way is held as its content, a codec's working copies of that, and its payload.
COPIES = 3


class Limits(msgspec.Struct, frozen=True):
    threads: int = 1
    """0 stands for all cores."""
    max_memory: int = DEFAULT_MAX_MEMORY

    def __post_init__(self) -> None:
        if self.threads < 0:
            raise StreamdError("the number of threads cannot be negative")

    @property
    def cores(self) -> int:
        if self.threads:
            return self.threads
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def admit(self, codec: Codec[Any], options: Options, size: int) -> int:
        """The memory of a coder after `size` bytes, unless that is too much."""
        model = codec.memory(options, size) + codec.working_memory(options)
        if model > self.max_memory:
            raise StreamdError(
                f"the {codec.name} codec needs {model >> 20} MiB with these options, "
                f"and --max-memory allows {self.max_memory >> 20} MiB"
            )
        return model

    def window(self, codec: Codec[Any], options: Options) -> int:
        """How many bytes of content to keep under way. A window that spans segments runs them together."""
        model = self.admit(codec, options, options.segment_size)
        if self.cores == 1:
            return 0
        spare = max(self.max_memory - model, 0)
        chunks = min(3 * min(self.cores, codec.threads) * options.chunk_size, spare // COPIES)
        affordable = (spare - COPIES * chunks) // (model + COPIES * options.segment_size)
        return chunks + min((self.cores - 1) // codec.threads, affordable) * options.segment_size
