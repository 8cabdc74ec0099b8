"""Puts what the start of an input says into the options, since later segments do not see it."""

import codecs
import re
from typing import TypeGuard

from msgspec.structs import replace

from streamd.sdk import MessageBatch, StreamdError
from streamd_sensor import bounds, containers, kernels, layouts, sniffing
from streamd_sensor.coders import SensorEncoder
from streamd_sensor.options import (
    LIVE_STATE,
    PRESETS,
    VERSION,
    SensorOptions,
    named_bounds,
    spelled,
    state_for,
)

_JSON_KEY = re.compile(rb'"[^"]{0,64}":')
_LATER_ELEMENT = re.compile(r"\.(?:1[7-9]|[2-9]\d|\d{3,})\b")
_TIME = re.compile(rb"\d\d[ T]\d\d?:\d\d|\d\d:\d\d:\d\d|(?<![\d.])1\d{9}")
_FEW_COLUMNS, _FEW_LABELS, _TAIL_SIZE = 32, 16, 2048
_MESSAGES_PROBED = 32
_SHORTEST_STRETCH, _LONGEST_FRAME = 32, 1024


def looks_binary(data: bytes | bytearray) -> bool:
    start = data[:2048]
    return 16 * len(start.translate(None, bytes(range(32, 256)) + b"\t\r\n")) > len(start) or b"\0" in start


def _probes(head: MessageBatch) -> list[bytes]:
    return head.messages()[:: len(head.ends) // _MESSAGES_PROBED + 1]


def is_binary_batch(head: bytes) -> TypeGuard[MessageBatch]:
    probes = _probes(head) if isinstance(head, MessageBatch) else []
    return 4 * sum(map(kernels.is_binary_message, probes)) > len(probes)


def described(preset: SensorOptions, head: bytes) -> SensorOptions:
    if is_binary_batch(head):
        return preset
    if samples := containers.samples_in(head):
        return replace(
            preset, dtype=samples.dtype, channels=samples.channels, start=samples.start, end=samples.end
        )
    if not layouts.is_text(head):
        return preset
    dialect = sniffing.dialect_of(head)
    preset = replace(preset, separator=dialect.separator, line_protocol=dialect.is_line_protocol)
    return (
        _with_short_segments(preset, dialect, head)
        if preset.segment_size < PRESETS["max"].segment_size
        else preset
    )


def _with_short_segments(options: SensorOptions, dialect: sniffing.Dialect, head: bytes) -> SensorOptions:
    """Readings are asked for by their time, and read from a segment's start. Few columns are soon learned."""
    if dialect.columns > _FEW_COLUMNS or dialect.labels > _FEW_LABELS or not _TIME.search(head[-_TAIL_SIZE:]):
        return options
    # A segment ends with the chunk that takes it past this size.
    return replace(options, segment_size=(2 if dialect.has_keys else 1) * options.chunk_size - (1 << 20))


def fitted(options: SensorOptions, head: bytes) -> SensorOptions:
    if not head:
        return options
    if options.similarity == "spectral" and not (options.dtype and options.is_lossy and options.history):
        raise StreamdError(
            "similarity=spectral needs binary samples, an `error`, and the level default or max"
        )
    if not options.dtype and is_binary_batch(head):  # no bound can be kept on fields whose types are guessed
        return _for_messages(replace(options, error=0), head)
    if options.is_lossy:
        _check_lossy(options, head)
    if not options.dtype:
        options = _with_layout(options, head)
    if options.dtype:
        options = replace(options, dtype=spelled(options.types), channels=len(options.types))
        options = bounds.for_samples(_with_state(options, options.channels))
        return replace(options, error=0) if options.is_lossy and bounds.is_useless(options, head) else options
    dialect = sniffing.dialect_of(head)
    keys = len(set(_JSON_KEY.findall(head))) if dialect.has_keys and dialect.columns < 8 else 0
    options = _with_state(options, dialect.columns, dialect.labels, keys if keys > 8 else 0)
    return bounds.for_text(options, dialect, head) if options.is_lossy else replace(options, error=0)


def _for_messages(options: SensorOptions, head: MessageBatch) -> SensorOptions:
    """Long messages of no known format may be stretches of a signal, which a trial shows."""
    probes = _probes(head)
    named = [fields for fields in map(kernels.message_fields, probes) if fields]
    widest = max(map(len, probes), default=0)
    # The elements of a long array share a channel, and a frame's fields take about two bytes.
    names = {_LATER_ELEMENT.sub("", name) for fields in named for name in fields}
    channels = 2 * len(names) + (min(widest, _LONGEST_FRAME) // 2 if len(named) < len(probes) else 8)
    by_fields = _with_state(options, channels, len(set(head.topics)) + 1)
    if 2 * len(named) > len(probes) or widest < _SHORTEST_STRETCH:
        return by_fields
    stretches = (message for message in head.messages() if len(message) >= _SHORTEST_STRETCH)
    if not (layout := layouts.layout_of(b"".join(stretches))):
        return by_fields
    row_size = sum(each.size for each in layout.types)
    by_rows = replace(layout.applied_to(options), start=layout.start % row_size, anomaly_bits=0)
    by_rows = _with_state(by_rows, by_rows.channels)

    def size_by(choice: SensorOptions) -> int:
        return len(SensorEncoder(replace(choice, refit=0, anomaly_bits=0), VERSION).encode(head).payload)

    return min(by_fields, by_rows, key=size_by)


def _with_state(options: SensorOptions, *needs: int) -> SensorOptions:
    return replace(options, state=state_for(options, *needs)) if options.state == LIVE_STATE else options


def refitted(options: SensorOptions, trained: SensorOptions, head: bytes) -> SensorOptions:
    """A model keeps its shape and its bounds, but where the values lie is for the input to say."""
    if not head:  # names in `error` need an input
        return replace(options, error=trained.error) if options.is_lossy and trained.is_lossy else options
    is_bare = bool(trained.dtype) and not containers.samples_in(head)
    if is_bare and trained.end and options.is_lossy:
        raise StreamdError("the model is lossy and for WAV or NPY, which this input is not")
    own = options if is_bare else described(replace(options, start=0, end=0), head)
    if options.is_lossy:
        _check_lossy(own, head)
        _require_as_trained(own, trained, "dtype", "channels", "separator", "line_protocol")
        if own.dtype:
            own = bounds.for_samples(own)
        else:
            own = bounds.for_model(own, trained, sniffing.dialect_of(head), head)
        _require_as_trained(own, trained, "error")
    span = trained.start, trained.end
    return replace(
        options, error=own.error, columns=own.columns, start=own.start, end=own.end, lesson_span=span
    )


def _require_as_trained(own: SensorOptions, trained: SensorOptions, *names: str) -> None:
    for name in names:
        if getattr(own, name) != getattr(trained, name):
            raise StreamdError(
                f"the model was trained with {name}={getattr(trained, name)!r}, "
                f"and this input needs {name}={getattr(own, name)!r}"
            )


def refuse_samples(head: bytes) -> None:
    """For what needs the true values, of input whose type is not given."""
    if (layout := layouts.layout_of(head)) or (looks_binary(head) and not layouts.is_text(head)):
        raise StreamdError(f"the type of these samples is not known; {layouts.advice(layout)}")


def _with_layout(options: SensorOptions, head: bytes) -> SensorOptions:
    """A layout that was found by trial may be wrong, so it serves for neither bounds nor alerts."""
    if options.channels > 1:
        raise StreamdError("`channels` needs the type of the samples too, as in -O dtype=int16")
    if options.is_lossy or not (layout := layouts.layout_of(head[options.start :])):
        return options
    # A `start` of 0 would count from the start of the stream, and the head may lie further on.
    start = options.start + layout.start or sum(each.size for each in layout.types)
    return replace(layout.applied_to(options), start=start, anomaly_bits=0)


def _check_lossy(options: SensorOptions, head: bytes) -> None:
    if containers.is_container(head):
        _check_container(options, containers.samples_in(head))
    if not options.dtype:
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise StreamdError(
                "`error` cannot be applied to UTF-16; convert it with `iconv -f utf-16 -t utf-8`"
            )
        refuse_samples(head)


def _check_container(options: SensorOptions, samples: containers.Samples | None) -> None:
    if not (samples.is_plain if samples else options.start):
        raise StreamdError(
            "`error` needs a WAV or NPY of plain integers or floats, with a header of under 64 KiB"
        )
    if samples and samples.runs > 1 and any(named_bounds(options.error)):
        raise StreamdError("this NPY's signals lie one after the other, so they can only share one `error`")
