"""Puts what the start of an input says into the options, since later segments do not see it."""

import re

from msgspec.structs import replace

from streamd.sdk import StreamdError
from streamd_sensor import containers, kernels, layouts, sniffing
from streamd_sensor.options import LIVE_STATE, MOST_STATE, SensorOptions, named_bounds, spelled, state_for

_JSON_KEY = re.compile(rb'"[^"]{0,64}":')


def looks_binary(data: bytes | bytearray) -> bool:
    start = data[:2048]
    return 16 * len(start.translate(None, bytes(range(32, 256)) + b"\t\r\n")) > len(start) or b"\0" in start


def described(preset: SensorOptions, head: bytes) -> SensorOptions:
    if samples := containers.samples_in(head):
        return replace(
            preset, dtype=samples.dtype, channels=samples.channels, start=samples.start, end=samples.end
        )
    return replace(preset, separator=sniffing.dialect_of(head).separator) if layouts.is_text(head) else preset


def fitted(options: SensorOptions, head: bytes) -> SensorOptions:
    if not head:
        return options
    if options.similarity == "spectral" and not (options.dtype and options.is_lossy and options.history):
        raise StreamdError(
            "similarity=spectral needs binary samples, an `error`, and the level default or max"
        )
    if options.is_lossy and containers.is_container(head):
        _check_container(options, containers.samples_in(head))
    if not options.dtype:
        options = _with_layout(options, head)
    if options.dtype:
        options = replace(options, dtype=spelled(options.types), channels=len(options.types))
        state = state_for(options, options.channels)
        bounds = _numbered(named_bounds(options.error), [], options.channels)
        if "," in options.dtype and bounds.get(""):
            raise StreamdError("one of these types may be a time, so `error` must name channels, as in 2:0.5")
    else:
        dialect = sniffing.dialect_of(head)
        channels, bounds = dialect.columns, named_bounds(options.error)
        keys = len(set(_JSON_KEY.findall(head))) if dialect.is_json and channels < 8 else 0
        state = state_for(options, channels, dialect.labels, keys if keys > 8 else 0)
        if options.is_lossy and dialect.is_json:
            bounds = _among_keys(bounds, options, head)
        elif options.is_lossy:
            bounds = _spared(
                _numbered(bounds, dialect.titles, max(channels, len(dialect.titles))), dialect.titles
            )
            options = replace(options, start=options.start or dialect.start)
    if options.state == LIVE_STATE:
        options = replace(options, state=state)
    return replace(options, error=_shortest(bounds))


def refitted(options: SensorOptions, trained: SensorOptions, head: bytes) -> SensorOptions:
    """A model keeps its shape and its bounds, but where the values lie is for the input to say."""
    if not head:  # names in `error` need an input
        return replace(options, error=trained.error) if options.is_lossy and trained.is_lossy else options
    is_bare = bool(trained.dtype) and not containers.samples_in(head)
    if is_bare and trained.end and options.is_lossy:
        raise StreamdError("the model is lossy and for WAV or NPY, which this input is not")
    own = options if is_bare else described(replace(options, start=0, end=0), head)
    own = fitted(own, head) if options.is_lossy else own
    for name in ("dtype", "channels", "separator", "error") if options.is_lossy else ():
        if getattr(own, name) != getattr(trained, name):
            raise StreamdError(
                f"the model was trained with {name}={getattr(trained, name)!r}, "
                f"and this input needs {name}={getattr(own, name)!r}"
            )
    return replace(
        options, error=own.error, start=own.start, end=own.end, lesson_span=(trained.start, trained.end)
    )


def refuse_samples(head: bytes) -> None:
    """For what needs the true values, of input whose type is not given."""
    if (layout := layouts.layout_of(head)) or (looks_binary(head) and not layouts.is_text(head)):
        raise StreamdError(f"the type of these samples is not known; {layouts.advice(layout)}")


def _with_layout(options: SensorOptions, head: bytes) -> SensorOptions:
    """A layout that was found by trial may be wrong, so it serves for neither bounds nor alerts."""
    if options.channels > 1:
        raise StreamdError("`channels` needs the type of the samples too, as in -O dtype=int16")
    if options.is_lossy:
        refuse_samples(head)
    if options.is_lossy or not (layout := layouts.layout_of(head[options.start :])):
        return options
    # A `start` of 0 would count from the start of the stream, and the head may lie further on.
    start = options.start + layout.start or sum(each.size for each in layout.types)
    return replace(layout.applied_to(options), start=start, anomaly_bits=0)


def _check_container(options: SensorOptions, samples: containers.Samples | None) -> None:
    if not (samples.is_plain if samples else options.start):
        raise StreamdError(
            "`error` needs a WAV or NPY of plain integers or floats, with a header of under 64 KiB"
        )
    if samples and samples.runs > 1 and any(named_bounds(options.error)):
        raise StreamdError("this NPY's signals lie one after the other, so they can only share one `error`")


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


def _among_keys(bounds: dict[str, float], options: SensorOptions, head: bytes) -> dict[str, float]:
    """A misspelt name would leave its values under the overall bound."""
    if names := [name for name in bounds if name and not name.endswith("?")]:
        paths = kernels.Model(replace(options, error=0, state=MOST_STATE)).read_table(head).column_names
        known = "." + ".\n.".join(paths) + "."
        if unknown := [name for name in names if f".{name}." not in known]:
            some = [path for path in dict.fromkeys(paths[1:]) if path][:20]
            raise StreamdError(
                f"`error` names {unknown[0]!r}, which the first lines lack; they have "
                f"{', '.join(map(repr, some))}. If it comes later, write {unknown[0] + '?'!r}"
            )
    return bounds


def _spared(bounds: dict[str, float], titles: list[str]) -> dict[str, float]:
    """An overall bound leaves timestamps and identifiers alone."""
    spared = (
        str(number)
        for number, title in enumerate(titles if bounds.get("") else [], 1)
        if not kernels.names_a_measurement(title.encode(errors="replace").decode())
    )
    return dict.fromkeys(spared, 0.0) | bounds


def _shortest(bounds: dict[str, float]) -> str | dict[str, float] | int:
    """The bounds as they take least room in a header."""
    if not any(bounds.values()):
        return 0
    if any(mark in name for name in bounds for mark in ", "):
        return bounds
    parts = (f"{name}:{bound!r}" if name else repr(bound) for name, bound in bounds.items())
    return ",".join(part.removesuffix(".0") for part in parts)
