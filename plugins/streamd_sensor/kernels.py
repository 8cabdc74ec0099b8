"""The C kernels, as Python objects. Every call releases the GIL."""

import enum
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from streamd.sdk import FieldValue, Native
from streamd_sensor import messages
from streamd_sensor._sensor import ffi, lib
from streamd_sensor.options import VERSION, SampleType, SensorOptions, named_bounds

native = Native("sensor", ffi, lib.sensor_kernels)

ROLE_DATE: int = lib.ROLE_DATE

_FORMS = {"i": lib.FORM_SIGNED, "u": lib.FORM_UNSIGNED, "f": lib.FORM_FLOAT}
_KINDS = {form: kind for kind, form in _FORMS.items()}


class BoundUse(enum.IntEnum):
    """What a column's numbers say about a bound that names no column."""

    UNDECIDED = lib.BOUND_UNDECIDED
    STILL = lib.BOUND_STILL
    ALL_ZERO = lib.BOUND_ALL_ZERO
    APPLIES = lib.BOUND_APPLIES
    SPARED = lib.BOUND_SPARED


class Place(NamedTuple):
    """Where a chunk lies in its input. See csrc/sensor/api.h."""

    lead: int = 0
    signal_end: int = 0
    first_row: int = 0


class Table(NamedTuple):
    readings: bytes
    roles: bytes
    bound_uses: bytes
    column_names: list[str]
    column_keys: list[str]
    device_names: list[str]


class RowSplit(NamedTuple):
    """A way to read rows of unknown samples. See csrc/sensor/api.h."""

    cost: int
    start: int
    row_size: int
    types: tuple[SampleType, ...]


def c_fields(options: SensorOptions, version: int) -> dict[str, object]:
    fields: dict[str, object] = {
        name: getattr(options, name) for name in ("refit", "references", "taps", "history", "credit")
    }
    if types := options.types:
        kind, size, big_endian = types[0]
        fields |= {
            "channels": len(types),
            "form": _FORMS[kind],
            "sample_size": size,
            "big_endian": big_endian,
        }
    return fields | {
        "version": version,
        "line_protocol": options.line_protocol,
        "realign": options.realign,
        "lists_columns": options.columns is not None,
        "separator": ord(options.separator),
        "lossy": options.is_lossy,
        "spectral": options.similarity == "spectral",
        "anomaly_bits": options.anomaly_bits,
        "state": 1000 * options.state,
        "error": named_bounds(options.error).get("", 0),
    }


def names_a_measurement(name: str) -> bool:
    """Whether a column's name is not that of a timestamp or an identifier."""
    return bool(native.kernels.role_of_name(native.span(name.encode())) == lib.ROLE_MEASUREMENT)


def score_row_sizes(head: bytes, most: int) -> list[int]:
    scores = ffi.new("uint32_t[]", min(most, lib.LONGEST_SEARCHED_ROW))
    native.kernels.score_row_sizes(native.span(head), scores, len(scores))
    return list(scores)


def split_rows(head: bytes, row_size: int) -> list[RowSplit]:
    splits = ffi.new("RowSplit[]", lib.ROW_SPLITS)
    native.kernels.split_rows(native.span(head), row_size, splits)
    return [
        RowSplit(split.cost, split.start, row_size, _unpacked(ffi.buffer(split.types)[: 3 * split.channels]))
        for split in splits
        if split.channels
    ]


def find_header_end(head: bytes, types: Sequence[SampleType], start: int) -> int:
    split = ffi.new("RowSplit *", {"start": start, "channels": len(types)})
    ffi.memmove(split.types, _packed(types), 3 * len(types))
    return int(native.kernels.find_header_end(native.span(head), sum(each.size for each in types), split))


def _packed_fields(message: bytes) -> bytearray:
    size, room = ffi.new("size_t *", 16 * len(message)), -1
    while size[0] > room:
        packed = bytearray(room := size[0])
        native.check(native.kernels.read_fields(native.span(message), ffi.from_buffer(packed), size))
    return packed[: size[0]]


def is_binary_message(message: bytes) -> bool:
    return bool(_packed_fields(message))


def message_fields(message: bytes) -> dict[str, FieldValue] | None:
    try:
        return msgspec.msgpack.decode(packed) if (packed := _packed_fields(message)) else None
    except (msgspec.DecodeError, UnicodeDecodeError):  # its text is no UTF-8
        return None


def _packed(types: Sequence[SampleType]) -> bytes:
    return b"".join(bytes((_FORMS[kind], *rest)) for kind, *rest in types)


def _unpacked(types: bytes) -> tuple[SampleType, ...]:
    fields = list(struct.iter_unpack("BB?", types))
    known = {each: SampleType(_KINDS[each[0]], *each[1:]) for each in set(fields)}
    return tuple(map(known.__getitem__, fields))


def packed_titles(titles: list[str]) -> bytes:
    size = lib.TITLE_SIZE
    return b"".join(title.encode(errors="replace")[:size].ljust(size, b"\0") for title in titles)


def _names(span: Any) -> list[str]:
    return native.bytes_of(span).decode(errors="replace").split("\0")[:-1]


class Model:
    """Codes the chunks of one segment."""

    def __init__(self, options: SensorOptions, version: int = VERSION) -> None:
        self._handle = native.create(
            "Model", native.kernels.new_model, ffi.new("SensorOptions *", c_fields(options, version))
        )
        if "," in options.dtype:
            native.check(native.kernels.set_types(self._handle, native.span(_packed(options.types))))
        for name, error in named_bounds(options.error).items():
            if name:
                key = native.span(name.removesuffix("?").encode())
                native.check(native.kernels.set_error(self._handle, key, error))
        self._reads_messages = messages.are_modelled(options, version) and not options.dtype
        self.frames = self.unsent_frames = 0
        self.held = 0
        """The bytes of its state."""

    def list_columns(self, keys: Iterable[str]) -> None:
        for key in keys:
            native.check(native.kernels.list_column(self._handle, native.span(key.encode())))

    def set_titles(self, titles: list[str]) -> None:
        if packed := packed_titles(titles):
            native.check(native.kernels.set_titles(self._handle, native.span(packed)))

    def encode(self, chunk: bytes, place: Place) -> tuple[bytes, bytes]:
        """The payload, and what a lossy decoder will return."""
        encoded = ffi.new("Encoded *")
        ends = native.span(messages.ends_for_kernel(chunk) if self._reads_messages else b"")
        native.kernels.set_messages(self._handle, ends)
        try:
            native.check(native.kernels.encode(self._handle, native.span(chunk), place, encoded))
            self.frames, self.unsent_frames = encoded.frames, encoded.unsent_frames
            return native.bytes_of(encoded.payload), native.bytes_of(encoded.restored)
        finally:
            self.held = native.kernels.free_scratch(self._handle)

    def decode(self, payload: bytes, size: int) -> bytes:
        try:
            return native.bytes_from(native.kernels.decode, self._handle, native.span(payload), size)
        finally:
            self.held = native.kernels.free_scratch(self._handle)

    def read_table(self, text: bytes) -> Table:
        table = ffi.new("Table *")
        native.check(native.kernels.read_table(self._handle, native.span(text), table))
        return Table(
            native.bytes_of(table.readings),
            native.bytes_of(table.roles),
            native.bytes_of(table.bound_uses),
            _names(table.column_names),
            _names(table.column_keys),
            _names(table.device_names),
        )
