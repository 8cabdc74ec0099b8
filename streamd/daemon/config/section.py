"""What every section of the config is made of."""

from typing import Annotated

import msgspec

from streamd.sdk import StreamdError
from streamd.store.names import check_name

Count = Annotated[int, msgspec.Meta(ge=1)]

_MAX_PREFIX = 200


class Size(int):
    """Written as a number of bytes, or as text such as "2GiB"."""


class Seconds(float):
    """Written as a number of seconds, or as text such as "10m"."""


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        try:
            self._check()
        except StreamdError as error:
            raise ValueError(str(error)) from error  # msgspec adds the place to a ValueError

    def _check(self) -> None:
        pass


def check_prefix(name: str) -> None:
    if len(check_name(name).encode()) > _MAX_PREFIX or name.count("/") > 8:
        raise ValueError(f"`name` has more than {_MAX_PREFIX} bytes or 9 parts")
