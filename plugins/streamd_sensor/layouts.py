"""Finds the sample types, the channels and the header of binary input that does not name them, by trial.

csrc/sensor/parse/layout_search.h estimates what each layout would cost. The likeliest few are then coded
by the fast model, and the smallest wins. Any layout gives the bytes back, so a wrong one only costs size.
"""

import functools
from typing import NamedTuple

from msgspec.structs import replace

from streamd_sensor import kernels
from streamd_sensor.kernels import Model, Place, RowSplit
from streamd_sensor.options import MOST_STATE, PRESETS, SampleType, SensorOptions, spelled

_SMALLEST_HEAD = 256
_FEWEST_ROWS = 32
_ROW_SIZES_TRIED = 5
_PROBE_SIZE = 4096
_NOISE = 7900
"""The estimate, in bits for 1,000 bytes, from which a layout explains nothing."""
_MIXED_HANDICAP = 1.04
"""Mixed types can fit a channel that is quiet for now, and suit it badly later."""
_TRIAL = replace(PRESETS["fast"], state=MOST_STATE)
_PRINTABLE = bytes(range(32, 127)) + b"\t\r\n\x1b"


class Layout(NamedTuple):
    types: tuple[SampleType, ...]
    """Of a row. There are none in text."""
    start: int

    def applied_to(self, options: SensorOptions) -> SensorOptions:
        return replace(options, dtype=spelled(self.types), channels=len(self.types), realign=True)


def is_text(head: bytes) -> bool:
    """Goes by the end, since samples may have a header of text, and overlooks a few binary fields."""
    body = head.replace(bytes(16), b"")[-2 * _PROBE_SIZE :]
    others = body.translate(None, _PRINTABLE)
    controls = others.translate(None, bytes(range(128, 256)))
    if 4 * len(others) <= len(body):
        return any(separator in body for separator in b"\n\r\t ,;")
    return 256 * len(controls) <= len(body) and b"\n" in body


@functools.lru_cache(maxsize=2)
def layout_of(head: bytes) -> Layout | None:
    """None for text, for noise, and for a head that is too short to tell."""
    if len(head) < _SMALLEST_HEAD or is_text(head):
        return None
    # A long header of text or padding would mislead the search, which needs only its end.
    rest = len(head.lstrip(_PRINTABLE + b"\0"))
    skipped = max(len(head) - rest - _PROBE_SIZE // 2, 0) if rest >= _PROBE_SIZE else 0
    layout = _search(head[skipped:])
    return layout and layout._replace(start=skipped + layout.start)


def _search(head: bytes) -> Layout | None:
    splits = [split for size in _row_sizes(head) for split in kernels.split_rows(head, size)]
    if min(split.cost for split in splits) >= _NOISE:
        return None

    @functools.cache
    def size_in(layout: Layout) -> float:
        payload, _ = Model(layout.applied_to(_TRIAL)).encode(head, Place(layout.start, len(head)))
        return len(payload) * (_MIXED_HANDICAP if _is_mixed(layout.types) else 1)

    def smallest(*layouts: Layout) -> Layout:
        return min(layouts, key=size_in) if len(set(layouts)) > 1 else layouts[0]

    best = smallest(*(Layout(split.types, split.start) for split in _likeliest(splits)))
    return smallest(best, _moved(best, kernels.find_header_end(head, *best)))


def advice(layout: Layout | None) -> str:
    """For a user who must name the layout."""
    if not layout or _is_mixed(layout.types):
        return "give it, as in -O dtype=int16 -O channels=2"
    kind, size, big_endian = layout.types[0]
    name = {"i": "int", "u": "uint", "f": "float"}[kind] + f"{8 * size}{'be' * big_endian}"
    start = f" -O start={layout.start}" if layout.start else ""
    return f"give it. It looks like -O dtype={name} -O channels={len(layout.types)}{start}"


def _row_sizes(head: bytes) -> list[int]:
    """Those at which bytes are clearly more alike than at any shorter one. Multiples of a row tie with it."""
    sizes, least = [], 1 << 32
    for size, score in enumerate(kernels.score_row_sizes(head, len(head) // _FEWEST_ROWS), 1):
        if score < least:
            sizes.append(size)
            least = score - score // 50
    return sizes[-_ROW_SIZES_TRIED:]


def _is_mixed(types: tuple[SampleType, ...]) -> bool:
    return len(set(types)) > 1


def _likeliest(splits: list[RowSplit]) -> list[RowSplit]:
    """The cheapest of each sort, as the estimates compare well only within one. Floats may be far cheaper."""
    ranked = sorted(splits, key=lambda split: split.cost)
    uniform = [split for split in ranked if not _is_mixed(split.types)]
    if uniform[0].types[0].kind == "f" and uniform[0].cost <= _MIXED_HANDICAP * ranked[0].cost:
        return uniform[:1]
    narrower = [split for split in uniform if split.row_size < uniform[0].row_size]
    # Read from its second byte, a quiet signal looks much the same in the other byte order.
    swapped = [split for split in uniform if split.types[0].big_endian != uniform[0].types[0].big_endian]
    rivals = uniform[0], *narrower[:1], *swapped[:1], ranked[0]
    near = [split for split in rivals if split.cost <= 1.25 * ranked[0].cost]
    floats = [split for split in uniform if split.types[0].kind == "f"]
    return [*floats[:1], *near]


def _moved(layout: Layout, start: int) -> Layout:
    """The same fields, in rows that begin at `start`."""
    types, distance = layout.types, (start - layout.start) % sum(each.size for each in layout.types)
    while distance > 0:
        distance, types = distance - types[0].size, (*types[1:], types[0])
    return Layout(types, start)
