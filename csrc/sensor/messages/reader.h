// What the readers of binary formats share. A reader lists a message's values, each with its place and a
// path as json_paths.h has them. It needs no schema, and may guess wrong: the bytes between and around
// the values are kept as they are, so a wrong guess only costs size.
#pragma once

#include "sensor/parse/json_paths.h"
#include "sensor/parse/wire_numbers.h"

enum { MOST_MESSAGE = 128000, MOST_PATH_BYTES = 4 << 20 };

enum {
  FIELD_NUMBER,
  FIELD_TEXT,
  FIELD_NAME,  // says what the next fields are
  FIELD_BYTES,
  FIELD_FALSE,
  FIELD_TRUE,
  FIELD_NULL,
  FIELD_DERIVED
};

typedef struct {
  const uint8_t *start, *end;
  uint32_t path, path_size;  // in the reader's `paths`
  int kind;
  Style style;
  Number number;
} Field;

typedef struct {
  Pool *pool;
  Buffer fields, paths;
  Path path;
  bool is_for_users;  // each element of a long array has a name, and a schema's own fields are left out
} Reader;

INLINE uint32_t field_count(const Reader *reader) { return reader->fields.size / sizeof(Field); }
INLINE Field *field_of(const Reader *reader, uint32_t index) { return (Field *)reader->fields.data + index; }
INLINE Span field_path(const Reader *reader, const Field *field) {
  return (Span){reader->paths.data + field->path, field->path_size};
}

// A path starts with a zero, which keeps it apart from all of text's.
static void reader_restart(Reader *reader) {
  reader->fields.size = reader->paths.size = 0;
  reader->path.bytes[0] = 0, reader->path.size = 1;
}

INLINE bool is_overgrown(const Reader *reader) {
  return reader->path.size > MOST_PATH - MOST_STEP || reader->paths.size > MOST_PATH_BYTES;
}

// Cuts the path back to `depth` bytes, and adds a step.
static void step_to(Path *path, uint32_t depth, int step, const void *name, size_t size) {
  path->bytes[depth] = step, path->size = depth + 1;
  name_last_step(path, name, size);
}

static void step_to_number(Path *path, uint32_t depth, int step, Number number) {
  uint8_t text[32] = {'-'};
  uint8_t *end = write_digits(text + number.negative, number.digits, MAX(count_digits(number.digits), 1));
  step_to(path, depth, step, text, end - text);
}

// To the element at `index`, from 0, of an array with at least `count`.
static void step_to_element(Reader *reader, uint32_t depth, uint64_t index, uint64_t count) {
  if (count > LONG_ARRAY && !reader->is_for_users) return step_to(&reader->path, depth, STEP_SHARED, "", 0);
  step_to_number(&reader->path, depth, STEP_INDEX, decimal(index + 1, 0));
}

static Field *add_field(Reader *reader, int kind, const uint8_t *start, const uint8_t *end) {
  uint32_t size = reader->path.size, count = field_count(reader);
  bool is_same = count && field_of(reader, count - 1)->path_size == size &&
                 !memcmp(reader->paths.data + reader->paths.size - size, reader->path.bytes, size);
  if (!is_same) buffer_append(reader->pool, &reader->paths, reader->path.bytes, size);
  Field *field = buffer_extend(reader->pool, &reader->fields, sizeof(Field));
  *field = (Field){start, end, reader->paths.size - size, size, .kind = kind};
  return field;
}

INLINE void set_integer(Field *field, int wire, int size, Number number) {
  field->style = (Style){.kind = CELL_INTEGER, .marks = wire, .width = size};
  field->number = number;
}

INLINE void set_float(Field *field, int wire, int size, uint64_t bits) {
  field->style = (Style){.kind = CELL_FLOAT, .marks = wire, .width = wire == WIRE_FIXED ? size : 0};
  field->number = (Number){.digits = bits_of(float_value(bits, size))};
}

// `type.big_endian` is a byte order.
static void set_fixed(Field *field, SampleType type) {
  uint64_t bits = read_fixed(field->start, type.size, type.big_endian);
  if (type.form == FORM_FLOAT) {
    set_float(field, WIRE_FIXED, type.size, bits);
  } else {
    set_integer(field, WIRE_FIXED, type.size,
                decimal(type.form == FORM_SIGNED ? sign_extended(bits, type.size) : (int64_t)bits, 0));
  }
  field->style.group = type.big_endian;
}

// Whether it has no control character, other than tabs and line ends if `may_have_lines`, and is UTF-8 as
// far as the lengths of its characters go.
static bool is_printable(const uint8_t *at, const uint8_t *end, bool may_have_lines) {
  while (at < end) {
    uint8_t byte = *at++;
    if (byte < ' ' && !(may_have_lines && (byte == '\n' || is_blank(byte)))) return false;
    if (byte < 0x80) continue;
    if (byte < 0xC2 || byte > 0xF4) return false;
    FOR_EACH (i, 1 + (byte >= 0xE0) + (byte >= 0xF0))
      if (at == end || *at++ >> 6 != 2) return false;
  }
  return true;
}
