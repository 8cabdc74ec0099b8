// Reads Protocol Buffers with no schema. The wire format tells a field's number and how long it is. Whether
// 4 or 8 bytes are a float, and whether a run of bytes is text, a message or packed floats, is guessed.
//
// Sparkplug B is known by its shape. Its metrics go by their names or aliases, since a message has only
// those that have changed.
#pragma once

#include "reader.h"
#include "sensor/parse/fields.h"

enum { PROTO_VARINT, PROTO_FIXED64, PROTO_BYTES, PROTO_FIXED32 = 5 };
enum { MOST_FIELD_NUMBER = 1 << 14, MOST_FIRST_NUMBER = 127 };
enum { PAYLOAD_TIMESTAMP = 1, PAYLOAD_METRIC, PAYLOAD_SEQ };
enum {
  METRIC_NAME = 1,
  METRIC_ALIAS,
  METRIC_TIMESTAMP,
  METRIC_DATATYPE,
  METRIC_IS_NULL = 7,
  METRIC_INT = 10,
  METRIC_LONG,
  METRIC_FLOAT,
  METRIC_DOUBLE,
  METRIC_BOOLEAN,
  METRIC_LAST_VALUE = 19
};
enum { DATATYPE_INT8 = 1, DATATYPE_INT16, DATATYPE_UINT32 = 7, DATATYPE_UINT64 };

typedef struct {
  uint32_t number, type;
  const uint8_t *start, *end;  // of its value
  uint64_t varint;
} ProtoField;

// Returns NULL unless it is whole, and as short as it can be.
static const uint8_t *read_varint(const uint8_t *at, const uint8_t *end, uint64_t *value) {
  *value = 0;
  for (int shift = 0; at < end && (shift < 63 || *at == 1); shift += 7) {
    *value |= (uint64_t)(*at & 127) << shift;
    if (*at++ < 128) return !shift || at[-1] ? at : NULL;
  }
  return NULL;
}

// Moves on to the field that starts at `field->end`.
static bool next_proto_field(ProtoField *field, const uint8_t *end) {
  uint64_t tag;
  const uint8_t *at = read_varint(field->end, end, &tag);
  if (!at || tag < 8 || tag >> 3 > MOST_FIELD_NUMBER) return false;
  ProtoField next = {tag >> 3, tag & 7, .start = at};
  if (next.type == PROTO_VARINT || next.type == PROTO_BYTES) {
    if (!(at = read_varint(at, end, &next.varint))) return false;
  } else if (next.type != PROTO_FIXED32 && next.type != PROTO_FIXED64) {
    return false;
  }
  uint64_t size = next.type == PROTO_BYTES ? next.varint : next.type == PROTO_FIXED32 ? 4 : 8 * next.type;
  if (size > (size_t)(end - at)) return false;
  if (next.type == PROTO_BYTES) next.start = at;
  next.end = at + size;
  return *field = next, true;
}

// Other bytes often pass for a message, but seldom for one that starts with a low field number.
static bool is_proto_message(const uint8_t *at, const uint8_t *end) {
  ProtoField field = {.end = at};
  if (!next_proto_field(&field, end) || field.number > MOST_FIRST_NUMBER) return false;
  while (next_proto_field(&field, end)) continue;
  return field.end == end;
}

static bool are_usual_floats(const uint8_t *at, const uint8_t *end, int size) {
  for (; end - at >= size; at += size)
    if (!is_usual_float(read_fixed(at, size, ORDER_LITTLE) << (64 - 8 * size), (SampleType){.size = size}))
      return false;
  return at == end;
}

static void add_fixed(Reader *reader, const uint8_t *at, int size, bool is_float) {
  set_fixed(add_field(reader, FIELD_NUMBER, at, at + size),
            (SampleType){is_float ? FORM_FLOAT : FORM_SIGNED, size, ORDER_LITTLE});
}

static void read_proto_fields(Reader *reader, const uint8_t *at, const uint8_t *end);

static void read_proto_bytes(Reader *reader, const uint8_t *at, const uint8_t *end) {
  uint32_t depth = reader->path.size;
  bool is_plain = is_printable(at, end, false), has_room = !is_overgrown(reader);
  if (!is_plain && has_room && is_proto_message(at, end)) return read_proto_fields(reader, at, end);
  if (is_plain || is_printable(at, end, true)) return (void)add_field(reader, FIELD_TEXT, at, end);
  int size = are_usual_floats(at, end, 4) ? 4 : 8, count = (end - at) / size;
  if (!has_room || count < 2 || !are_usual_floats(at, end, size))
    return (void)add_field(reader, FIELD_BYTES, at, end);
  FOR_EACH (i, count) step_to_element(reader, depth, i, count), add_fixed(reader, at + i * size, size, true);
}

static void read_proto_value(Reader *reader, const ProtoField *field) {
  int size = field->end - field->start;
  if (field->type == PROTO_BYTES) return read_proto_bytes(reader, field->start, field->end);
  if (field->type != PROTO_VARINT)
    return add_fixed(reader, field->start, size, are_usual_floats(field->start, field->end, size));
  set_integer(add_field(reader, FIELD_NUMBER, field->start, field->end), WIRE_VARINT, 8,
              decimal(field->varint, 0));
}

// A field that comes again has its count in its path, from the second on.
static void read_proto_fields(Reader *reader, const uint8_t *at, const uint8_t *end) {
  uint32_t depth = reader->path.size, last = 0, index = 0;
  for (ProtoField field = {.end = at}; next_proto_field(&field, end); last = field.number) {
    index = field.number == last ? index + 1 : 0;
    step_to_number(&reader->path, depth, STEP_KEY, decimal(field.number, 0));
    if (index) step_to_element(reader, reader->path.size, index, index + 1);
    read_proto_value(reader, &field);
  }
}

static bool is_metric(const ProtoField *outer) {
  if (outer->number != PAYLOAD_METRIC || outer->type != PROTO_BYTES) return false;
  ProtoField field = {.end = outer->start};
  if (!next_proto_field(&field, outer->end)) return false;
  bool is_named = field.number == METRIC_NAME
                      ? field.type == PROTO_BYTES && is_printable(field.start, field.end, false)
                      : field.number == METRIC_ALIAS && field.type == PROTO_VARINT;
  while (next_proto_field(&field, outer->end)) continue;
  return is_named && field.end == outer->end &&
         (field.number == METRIC_IS_NULL ||
          (field.number >= METRIC_INT && field.number <= METRIC_LAST_VALUE));
}

static void read_metric_value(Reader *reader, const ProtoField *field, uint64_t datatype) {
  bool is_varint = field->type == PROTO_VARINT;
  if (is_varint && field->number == METRIC_IS_NULL) {
    if (field->varint) add_field(reader, FIELD_NULL, field->start, field->end);
  } else if (is_varint && field->number == METRIC_BOOLEAN) {
    add_field(reader, field->varint ? FIELD_TRUE : FIELD_FALSE, field->start, field->end);
  } else if (is_varint && field->number == METRIC_INT && field->varint <= UINT32_MAX) {
    // A negative number is sent as an unsigned one, by some in the size of its type and by others in 32 bits.
    int size = datatype == DATATYPE_INT8 || datatype == DATATYPE_INT16 ? datatype : 4;
    if (field->varint >> 8 * size) size = 4;
    int64_t value = datatype == DATATYPE_UINT32 ? (int64_t)field->varint : sign_extended(field->varint, size);
    set_integer(add_field(reader, FIELD_NUMBER, field->start, field->end), WIRE_VARINT, size,
                decimal(value, 0));
  } else if (is_varint && datatype == DATATYPE_UINT64) {
    set_integer(add_field(reader, FIELD_NUMBER, field->start, field->end), WIRE_VARINT, 8,
                (Number){.digits = field->varint});
  } else if (field->type == PROTO_FIXED32 || field->type == PROTO_FIXED64) {
    add_fixed(reader, field->start, field->end - field->start, true);
  } else {
    read_proto_value(reader, field);
  }
}

static void read_metric(Reader *reader, const ProtoField *outer) {
  Path *path = &reader->path;
  ProtoField field = {.end = outer->start};
  next_proto_field(&field, outer->end);
  step_to(path, 1, STEP_SHARED, "", 0);
  add_field(reader, FIELD_NAME, field.start, field.end);
  uint8_t alias[32] = "alias ";
  Span name = {field.start, field.end - field.start};
  if (field.number == METRIC_ALIAS)
    name = (Span){alias, write_digits(alias + 6, field.varint, MAX(count_digits(field.varint), 1)) - alias};
  // Names are long, and often differ only at their ends.
  size_t kept = MIN(name.size, MOST_PATH / 2);
  path->bytes[1] = STEP_KEY;
  FOR_EACH (i, kept) path->bytes[path->size++] = MAX(name.data[name.size - kept + i], ' ');
  uint64_t datatype = 0;
  for (uint32_t depth = path->size; next_proto_field(&field, outer->end); path->size = depth) {
    if (field.number == METRIC_DATATYPE) datatype = field.varint;
    if (field.number == METRIC_IS_NULL || field.number >= METRIC_INT) {
      read_metric_value(reader, &field, datatype);
    } else if (!reader->is_for_users && field.number == METRIC_TIMESTAMP) {
      step_to(path, depth, STEP_KEY, "timestamp", 9);
      read_proto_value(reader, &field);
    } else if (!reader->is_for_users && field.number > METRIC_DATATYPE) {
      step_to_number(path, depth, STEP_KEY, decimal(field.number, 0));
      read_proto_value(reader, &field);
    }
  }
}

static bool read_protobuf(Reader *reader, Span message) {
  const uint8_t *end = message.data + message.size;
  if (!is_proto_message(message.data, end)) return false;
  bool is_sparkplug = false;
  for (ProtoField field = {.end = message.data}; !is_sparkplug && next_proto_field(&field, end);)
    is_sparkplug = is_metric(&field);
  if (!is_sparkplug) return read_proto_fields(reader, message.data, end), true;
  for (ProtoField field = {.end = message.data}; next_proto_field(&field, end);) {
    const char *name = field.number == PAYLOAD_TIMESTAMP ? "timestamp"
                       : field.number == PAYLOAD_SEQ     ? "seq"
                                                         : NULL;
    if (is_metric(&field)) {
      read_metric(reader, &field);
      continue;
    }
    name ? step_to(&reader->path, 1, STEP_KEY, name, strlen(name))
         : step_to_number(&reader->path, 1, STEP_KEY, decimal(field.number, 0));
    read_proto_value(reader, &field);
  }
  return true;
}
