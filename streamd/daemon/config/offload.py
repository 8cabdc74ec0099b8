"""The section for object storage."""

from streamd.daemon.config.section import Seconds, Section, Size
from streamd.store.bucket import parse_url


class Offload(Section, frozen=True):
    url: str
    after: Seconds | None = None
    max_size: Size | None = None

    def _check(self) -> None:
        parse_url(self.url)
        if not (self.after or self.max_size):
            raise ValueError("`offload` needs `after` or `max_size`")
