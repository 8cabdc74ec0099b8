"""What `cat` writes for BAM files: one valid BAM file."""

from collections.abc import Callable

from streamd.gzip.bam import MAGIC, BamJoiner
from streamd.gzip.members import GzipWriter
from streamd.sdk import StreamdError


class BamOutput:
    """Content that does not start as BAM is passed on as it is, unless it `is_known` to be BAM."""

    def __init__(self, sink: Callable[[bytes], object], *, is_known: bool) -> None:
        self._sink = sink
        self._is_known = is_known
        self._is_bam: bool | None = None
        self._joiner = BamJoiner()
        self._writer = GzipWriter(sink, "bam")

    def write(self, data: bytes) -> None:
        if self._is_bam is None and data:
            self._is_bam = data.startswith(MAGIC)
            if self._is_known and not self._is_bam:
                raise StreamdError(
                    "these BAM records would come without their header; read the file from its start"
                )
        if self._is_bam:
            self._writer.write(self._joiner.add(data))
        else:
            self._sink(data)

    def close(self, *, is_whole: bool) -> None:
        """BGZF's end block tells a reader that nothing is missing."""
        if self._is_bam and is_whole and self._joiner.is_whole:
            self._writer.close()
        elif self._is_bam:
            self._writer.flush()
