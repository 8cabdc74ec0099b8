"""Words msgspec's complaints for users."""

import re
from collections.abc import Mapping

_MISMATCH = re.compile(r"""Expected `str` matching regex (?:'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")""")


def in_plain_words(message: str, examples: Mapping[str, object] | None = None) -> str:
    """msgspec shows the regular expression that a text fails. `examples` has a right value for each field."""
    example = (examples or {}).get(message.rpartition("`$.")[2].removesuffix("`"))
    wording = (
        f"Expected text of a form like {example!r}" if example else "Its characters or length are not allowed"
    )
    return _MISMATCH.sub(lambda _: wording, message)
