// Tells the format of a binary message by reading it, and lists its fields.
#pragma once

#include "items.h"
#include "protobuf.h"
#include "sensor/parse/names.h"

// Those that other bytes are least likely to pass for come first. Any bytes are a frame.
enum { FORMAT_MODBUS, FORMAT_CBOR, FORMAT_MSGPACK, FORMAT_PROTOBUF, FORMAT_FRAME, FORMAT_TEXT, FORMATS };

static void step_to_word(Reader *reader, const char *word) {
  step_to(&reader->path, 1, STEP_KEY, word, strlen(word));
}

// RTU is known by its checksum, and TCP by its header.
static bool read_modbus(Reader *reader, Span message) {
  enum { TCP_HEADER = 6, MOST_RTU = 256, READ_HOLDING = 3, READ_INPUT };
  const uint8_t *at = message.data, *end = at + message.size;
  const SampleType byte = {FORM_UNSIGNED, 1, ORDER_BIG}, word = {FORM_UNSIGNED, 2, ORDER_BIG};
  bool is_tcp =
      message.size >= TCP_HEADER + 3 && read_fixed(at + 2, 4, ORDER_BIG) == message.size - TCP_HEADER;
  if (!is_tcp && (message.size < 5 || message.size > MOST_RTU || modbus_checksum(at, message.size)))
    return false;
  if (is_tcp && !reader->is_for_users)
    step_to_word(reader, "transaction"), set_fixed(add_field(reader, FIELD_NUMBER, at, at + 2), word);
  is_tcp ? (at += TCP_HEADER) : (end -= 2);
  bool has_registers =
      (at[1] == READ_HOLDING || at[1] == READ_INPUT) && at[2] == end - at - 3 && at[2] % 2 == 0;
  if (reader->is_for_users) {
    step_to_word(reader, "unit"), set_fixed(add_field(reader, FIELD_NUMBER, at, at + 1), byte);
    step_to_word(reader, "function"), set_fixed(add_field(reader, FIELD_NUMBER, at + 1, at + 2), byte);
    step_to_word(reader, "register");
    uint32_t depth = reader->path.size;
    FOR_EACH (i, has_registers ? at[2] / 2 : 0) {
      step_to_element(reader, depth, i, 0);
      set_fixed(add_field(reader, FIELD_NUMBER, at + 3 + 2 * i, at + 5 + 2 * i), word);
    }
    return has_registers;
  }
  step_to_word(reader, "unit"), add_field(reader, FIELD_TEXT, at, at + 2 + has_registers);
  step_to_word(reader, "data"), add_field(reader, FIELD_BYTES, at + 2 + has_registers, end);
  if (is_tcp) return true;
  step_to_word(reader, "checksum");
  add_field(reader, FIELD_DERIVED, end, end + 2)->style = (Style){.marks = WIRE_CHECKSUM, .group = end - at};
  return true;
}

static bool read_as(Reader *reader, int format, Span message) {
  reader_restart(reader);
  switch (format) {
    case FORMAT_MODBUS:
      return read_modbus(reader, message);
    case FORMAT_CBOR:
      return read_items(reader, cbor_item, message);
    case FORMAT_MSGPACK:
      return read_items(reader, msgpack_item, message);
    case FORMAT_PROTOBUF:
      return read_protobuf(reader, message);
    default:
      return add_field(reader, FIELD_BYTES, message.data, message.data + message.size);
  }
}

// The reader then has the message's fields, unless it is text.
static int read_message(Reader *reader, Span message) {
  if (message.size > MOST_MESSAGE || is_printable(message.data, message.data + message.size, true))
    return FORMAT_TEXT;
  int format = 0;
  while (!read_as(reader, format, message)) format++;
  // Text may be in an old encoding, or end with a C string's zero.
  size_t odd = 0;
  FOR_EACH (i, format == FORMAT_FRAME ? message.size : 0) odd += (uint8_t)(message.data[i] - ' ') > '~' - ' ';
  return format == FORMAT_FRAME && message.size >= 5 && odd <= MAX(message.size / 8, 1) ? FORMAT_TEXT
                                                                                        : format;
}

static void append_packed(Pool *pool, Buffer *out, uint8_t first, uint64_t number, int size) {
  uint8_t bytes[16] = {first};
  buffer_append(pool, out, bytes,
                (size ? write_fixed(bytes + 1, number, size, ORDER_BIG) : bytes + 1) - bytes);
}

static void append_string(Pool *pool, Buffer *out, bool is_text, const uint8_t *text, size_t size) {
  append_packed(pool, out, is_text ? 0xDB : 0xC6, size, 4);
  buffer_append(pool, out, text, size);
}

// For Python: MessagePack's map from each field's dotted name to its value, nil for a frame, and nothing for
// text.
static void pack_fields(Pool *pool, Span message, Buffer *out) {
  Reader reader = {.pool = pool, .is_for_users = true};
  int format = read_message(&reader, message);
  if (format == FORMAT_FRAME) append_packed(pool, out, 0xC0, 0, 0);
  if (format >= FORMAT_FRAME) return;
  uint32_t count = 0;
  FOR_EACH (i, field_count(&reader)) count += field_of(&reader, i)->kind != FIELD_NAME;
  append_packed(pool, out, 0xDF, count, 4);
  FOR_EACH (i, field_count(&reader)) {
    const Field *field = field_of(&reader, i);
    if (field->kind == FIELD_NAME) continue;
    uint8_t name[sizeof(Path)];
    size_t size = dotted(field_path(&reader, field), name);
    // A long name may have been cut within a character.
    bool is_text = is_printable(name, name + size, false);
    FOR_EACH (at, is_text ? 0 : size) name[at] = name[at] < 0x80 ? name[at] : '?';
    append_string(pool, out, true, name, size);
    Number number = field->number;
    if (field->kind == FIELD_TEXT || field->kind == FIELD_BYTES) {
      append_string(pool, out, field->kind == FIELD_TEXT, field->start, field->end - field->start);
    } else if (field->kind != FIELD_NUMBER) {
      append_packed(pool, out,
                    field->kind == FIELD_NULL   ? 0xC0
                    : field->kind == FIELD_TRUE ? 0xC3
                                                : 0xC2,
                    0, 0);
    } else if (field->style.kind == CELL_FLOAT || (number.negative && number.digits > 1ull << 63)) {
      append_packed(pool, out, 0xCB, bits_of(number_value(number, float_size_of(field->style))), 8);
    } else {
      append_packed(pool, out, number.negative ? 0xD3 : 0xCF,
                    number.negative ? -number.digits : number.digits, 8);
    }
  }
}
