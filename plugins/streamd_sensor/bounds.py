"""Settles from the start of an input which columns an error bound may change, and says which they are.

The result is the option `columns`. Its keys are a table's column numbers, or ranges such as "5-90", and the
keys of JSON or line protocol. The encoder changes no other column, whatever comes later.
"""

import itertools
import re
from collections.abc import Iterator

from msgspec.structs import replace

from streamd.sdk import HEAD_SIZE, StreamdError
from streamd_sensor import kernels
from streamd_sensor.kernels import BoundUse, Model, Place, Table
from streamd_sensor.options import MAX_CHANNELS, MOST_STATE, SensorOptions, named_bounds, numbers_in
from streamd_sensor.sniffing import Dialect

_MOST_TITLES = 24
_FEWEST_ROWS = 8
"""From so many rows on, a column with no number is taken to have none later."""
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEPT_EXACT = re.compile(
    "lat|latitude|lon|long|lng|longitude|coord|coords|coordinates?|easting|northing|"
    "setpoint|setting|target|threshold|limit|mode|step|stage|gear|floor"
)


def for_samples(options: SensorOptions) -> SensorOptions:
    bounds = _numbered(named_bounds(options.error), [], options.channels)
    if "," in options.dtype and bounds.get(""):
        raise StreamdError("one of these types may be a time, so `error` must name channels, as in 2:0.5")
    return replace(options, error=_shortest(bounds), columns=None)


def for_text(options: SensorOptions, dialect: Dialect, head: bytes) -> SensorOptions:
    table = _table(options, dialect, head)
    bounds = _checked(options, dialect, table.column_names)
    is_whole = len(head) >= HEAD_SIZE
    rows = max(head.count(end, dialect.start) for end in (b"\n", b"\r"))
    usable = _keys(
        table, BoundUse.APPLIES, BoundUse.UNDECIDED, BoundUse.ALL_ZERO if is_whole else BoundUse.STILL
    )
    if dialect.has_keys:
        columns = {key: "" for key in usable if bounds.get("") and _may_change(key) and key not in bounds}
    else:
        if rows < _FEWEST_ROWS:
            usable += {*map(str, range(1, _width(dialect) + 1))}.difference(_keys(table, *BoundUse))
        columns = _of_table(bounds, usable, dialect)
    if not columns and not any(bound for name, bound in bounds.items() if name):
        return replace(options, error=0, columns=None)
    bounded = replace(options, error=_shortest(bounds), columns=columns, start=options.start or dialect.start)
    # A key that comes later, or a meter that is idle for now, may still gain.
    waiting = {*listed_keys(bounded), *bounds}.intersection(_keys(table, BoundUse.ALL_ZERO))
    is_telling = (
        rows >= (16 if is_whole else 128) and not waiting and not any(name.endswith("?") for name in bounds)
    )
    return replace(options, error=0, columns=None) if is_useless(bounded, head, is_telling) else bounded


def for_model(options: SensorOptions, trained: SensorOptions, dialect: Dialect, head: bytes) -> SensorOptions:
    """A model's payloads depend on which columns change, so those stay as they were trained."""
    bounds = _checked(options, dialect, _table(options, dialect, head).column_names)
    own = named_bounds(trained.error)
    titles, listed = _titles(dialect), set(listed_keys(trained))
    # Version 1 lists nothing. It has a bound of 0 for each column that is named as a time or an identifier.
    spared = [key for key, title in titles.items() if not kernels.names_a_measurement(title)]
    exact = {key: 0.0 for key in spared if own.get(key) == 0}
    if trained.columns is not None:
        spared = [key for key, title in titles.items() if key in listed and not _may_change(title)]
    if own.get("") and (key := next((key for key in spared if key not in own), None)):
        raise StreamdError(f"the model may change column {key}, which in this input is {titles[key]!r}")
    columns = trained.columns and {key: titles.get(key, "") for key in trained.columns}
    error = trained.error if exact | bounds == own else _shortest(bounds)
    return replace(options, error=error, columns=columns, start=dialect.start)


def _table(options: SensorOptions, dialect: Dialect, head: bytes) -> Table:
    model = Model(replace(options, error=0, columns=None, refit=0, anomaly_bits=0, state=MOST_STATE))
    model.set_titles(dialect.titles)
    return model.read_table(head[dialect.start :])


def _titles(dialect: Dialect) -> dict[str, str]:
    titles = (title.encode(errors="replace").decode()[:64] for title in dialect.titles)
    return {str(number): title for number, title in enumerate(titles, 1)}


def _checked(options: SensorOptions, dialect: Dialect, paths: list[str]) -> dict[str, float]:
    """The bounds, by the names that the kernels know. A misspelt name would fall under the overall bound."""
    bounds = named_bounds(options.error)
    if not dialect.has_keys:
        return _numbered(bounds, dialect.titles, _width(dialect))
    known = "." + ".\n.".join(paths) + "."
    if unknown := [name for name in bounds if name and not name.endswith("?") and f".{name}." not in known]:
        some = [path for path in dict.fromkeys(paths[1:]) if path][:20]
        raise StreamdError(
            f"`error` names {unknown[0]!r}, which the first lines lack; they have "
            f"{', '.join(map(repr, some))}. If it comes later, write {unknown[0] + '?'!r}"
        )
    return bounds


def is_useless(options: SensorOptions, head: bytes, is_telling: bool = False) -> bool:
    """Whether the bound saves less than it takes to declare, so that exact coding is smaller.

    A head may be short or quiet, and prove nothing about what follows. So unless it `is_telling`, a far wider
    bound must do far better on it.
    """

    def size_with(factor: float) -> int:
        scaled = {name: min(bound * factor, 1e200) for name, bound in named_bounds(options.error).items()}
        model = Model(replace(options, error=scaled, anomaly_bits=0))
        model.list_columns(listed_keys(options))
        return len(model.encode(head, Place(options.start, options.end or len(head)))[0])

    if options.similarity == "spectral":
        return False
    exact, declaration = size_with(0), 2 * len(described(options))
    gain = exact - size_with(1)
    if gain >= declaration:
        return False
    most = exact - size_with(1e12)
    return 20 * max(gain, 2) < most or (is_telling and (len(head) >= HEAD_SIZE or most < declaration))


def listed_keys(options: SensorOptions) -> Iterator[str]:
    for key in options.columns or ():
        yield from (key, *map(str, numbers_in(key)))


def described(options: SensorOptions) -> str:
    bounds = named_bounds(options.error)
    what = "spectra" if options.similarity == "spectral" else "values"
    text = f"{what} off by up to {max(bounds.values()):g} in {_places(options, bounds)}"
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _places(options: SensorOptions, bounds: dict[str, float]) -> str:
    if options.columns is None and bounds.get(""):
        spared = ", ".join(name for name, bound in bounds.items() if not bound)
        every = "every channel" if options.dtype else "any measurement"
        return f"{every} but {spared}" if spared else every
    listed = {"", *listed_keys(options)}
    named = (name.removesuffix("?") for name, bound in bounds.items() if bound and name not in listed)
    names, numbers = list[str](), list[str]()
    for key, title in (dict.fromkeys(named, "") | (options.columns or {})).items():
        is_number = not title and (key.isdecimal() or numbers_in(key))
        (numbers if is_number else names).append(title or key)
    if numbers:
        plural = "s" * (len(numbers) > 1 or "-" in numbers[0])
        names.append(f"{'channel' if options.dtype else 'column'}{plural} {', '.join(numbers)}")
    return ", ".join(names)


def _width(dialect: Dialect) -> int:
    return min(max(dialect.columns, len(dialect.titles)), MAX_CHANNELS)


def _keys(table: Table, *uses: BoundUse) -> list[str]:
    return [key for key, use in zip(table.column_keys, table.bound_uses, strict=True) if use in uses]


def _may_change(name: str) -> bool:
    """Times, identifiers, coordinates and settings do not, unless a bound names them."""
    words = _WORD.findall(re.split(r"[(\[]", name)[0].replace("Point", "point").replace("_point", "point"))
    is_kept = any(_KEPT_EXACT.fullmatch(word.lower()) for word in words)
    return not is_kept and kernels.names_a_measurement(name)


def _of_table(bounds: dict[str, float], usable: list[str], dialect: Dialect) -> dict[str, str]:
    titles = _titles(dialect)
    overall = {
        key for key in usable if bounds.get("") and key.isdecimal() and _may_change(titles.get(key, ""))
    }
    numbers = sorted(int(key) for key in overall | bounds.keys() if key and bounds.get(key, 1))
    titled = [str(number) for number in numbers if titles.get(str(number))][:_MOST_TITLES]
    columns = {key: titles[key] for key in titled}
    others = [number for number in numbers if str(number) not in columns]
    for _, run in itertools.groupby(enumerate(others), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        columns[f"{first}-{rest[-1]}" if rest else str(first)] = ""
    return columns


def _numbered(bounds: dict[str, float], titles: list[str], count: int) -> dict[str, float]:
    numbers: dict[str, list[str]] = {}
    for number, title in enumerate(titles, 1):
        numbers.setdefault(title.casefold(), []).append(str(number))
    numbered = {}
    for name, bound in bounds.items():
        if name.isdecimal() and 1 <= int(name) <= count:
            numbered[str(int(name))] = bound
        elif name and name.casefold() not in numbers:
            known = f"are {', '.join(map(repr, titles[:20]))}, or " if titles else "have no names, and are "
            raise StreamdError(
                f"`error` names no channel {name!r}; the channels {known}the numbers 1 to {count}"
            )
        else:
            numbered |= dict.fromkeys(numbers[name.casefold()] if name else [""], bound)
    return numbered


def _shortest(bounds: dict[str, float]) -> str | dict[str, float] | int:
    """The bounds as they take least room in a header."""
    if not any(bounds.values()):
        return 0
    if any(mark in name for name in bounds for mark in ", "):
        return bounds
    parts = (f"{name}:{bound!r}" if name else repr(bound) for name, bound in bounds.items())
    return ",".join(part.removesuffix(".0") for part in parts)
