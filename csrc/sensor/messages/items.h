// Reads CBOR (RFC 8949) and MessagePack. Both are a tree of items, and differ only in how an item starts.
#pragma once

#include "reader.h"

enum { ITEM_ARRAY = FIELD_DERIVED + 1, ITEM_MAP, ITEM_BREAK, ITEM_INVALID };
#define UNTIL_BREAK UINT64_MAX

// An item, or only the start of one that holds others.
typedef struct {
  Field field;
  uint64_t count;
} Item;

// The item's `count` is the big-endian number of `size` bytes that follows its first byte.
static bool take_count(Item *item, int size, const uint8_t *end) {
  if (end - item->field.end < size) return false;
  item->count = read_fixed(item->field.end, size, ORDER_BIG);
  item->field.end += size;
  return true;
}

static Item with_content(Item item, int kind, const uint8_t *end) {
  item.field.kind = item.count <= (size_t)(end - item.field.end) ? kind : ITEM_INVALID;
  if (item.field.kind != ITEM_INVALID) item.field.start = item.field.end, item.field.end += item.count;
  return item;
}

INLINE Item as_kind(Item item, int kind) { return item.field.kind = kind, item; }

static Item cbor_item(const uint8_t *at, const uint8_t *end) {
  enum { POSITIVE, NEGATIVE, BYTES, TEXT, ARRAY, MAP, TAG, OTHER, INDEFINITE = 31 };
  Item item = {0};
  int major = TAG, minor = 0;
  for (; major == TAG; at = item.field.end) {
    if (at == end) return as_kind(item, ITEM_INVALID);
    major = *at >> 5, minor = *at & 31;
    item = (Item){{.start = at, .end = at + 1}, minor == INDEFINITE ? UNTIL_BREAK : (uint64_t)minor};
    bool is_valid = minor == INDEFINITE
                        ? major == ARRAY || major == MAP || major == OTHER
                        : minor < 24 || (minor < 28 && take_count(&item, 1 << (minor - 24), end));
    if (!is_valid) return as_kind(item, ITEM_INVALID);
  }
  if (major == BYTES || major == TEXT)
    return with_content(item, major == TEXT ? FIELD_TEXT : FIELD_BYTES, end);
  if (major == ARRAY || major == MAP) return as_kind(item, major == MAP ? ITEM_MAP : ITEM_ARRAY);
  if (major != OTHER) {
    Number number = {.digits = item.count + major, .negative = major};
    if (number.negative && !number.digits) return as_kind(item, ITEM_INVALID);
    return set_integer(&item.field, WIRE_CBOR, 0, number), item;
  }
  if (minor == INDEFINITE) return as_kind(item, ITEM_BREAK);
  if (minor > 24) return set_float(&item.field, WIRE_CBOR, 1 << (minor - 24), item.count), item;
  return as_kind(item, minor == 20                  ? FIELD_FALSE
                       : minor == 21                ? FIELD_TRUE
                       : minor == 22 || minor == 23 ? FIELD_NULL
                                                    : ITEM_INVALID);
}

static Item msgpack_item(const uint8_t *at, const uint8_t *end) {
  // The bytes of the number that follows each first byte from 0xC0 on.
  static const uint8_t COUNT_SIZES[32] = {0, 0, 0, 0, 1, 2, 4, 1, 2, 4, 4, 8, 1, 2, 4, 8,
                                          1, 2, 4, 8, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4};
  if (at == end) return as_kind((Item){0}, ITEM_INVALID);
  uint8_t first = *at;
  Item item = {{.start = at, .end = at + 1}, first & (first < 0xA0 ? 15 : 31)};
  if (first < 0x80 || first >= 0xE0)
    return set_integer(&item.field, WIRE_MSGPACK, 0, decimal((int8_t)first, 0)), item;
  if (first < 0xA0) return as_kind(item, first < 0x90 ? ITEM_MAP : ITEM_ARRAY);
  if (first < 0xC0) return with_content(item, FIELD_TEXT, end);
  int size = COUNT_SIZES[first - 0xC0];
  if (first == 0xC1 || (size && !take_count(&item, size, end))) return as_kind(item, ITEM_INVALID);
  switch (first) {
    case 0xC0 ... 0xC3:
      return as_kind(item, first == 0xC0 ? FIELD_NULL : first == 0xC2 ? FIELD_FALSE : FIELD_TRUE);
    case 0xC4 ... 0xC9:  // from 0xC7 on, and from 0xD4 on, an extension: its type and then its bytes
      return item.count += first >= 0xC7, with_content(item, FIELD_BYTES, end);
    case 0xCA ... 0xCB:
      return set_float(&item.field, WIRE_MSGPACK, size, item.count), item;
    case 0xCC ... 0xCF:
      return set_integer(&item.field, WIRE_MSGPACK, 0, (Number){.digits = item.count}), item;
    case 0xD0 ... 0xD3:
      return set_integer(&item.field, WIRE_MSGPACK, 0, decimal(sign_extended(item.count, size), 0)), item;
    case 0xD4 ... 0xD8:
      return item.count = 1 + (1 << (first - 0xD4)), with_content(item, FIELD_BYTES, end);
    case 0xD9 ... 0xDB:
      return with_content(item, FIELD_TEXT, end);
    default:
      return as_kind(item, first < 0xDE ? ITEM_ARRAY : ITEM_MAP);
  }
}

typedef Item (*NextItem)(const uint8_t *at, const uint8_t *end);

// SenML (RFC 8428) names a record by its "n", which CBOR writes as 0.
static bool is_senml_name(const Field *key) {
  return key->kind == FIELD_TEXT ? key->end - key->start == 1 && *key->start == 'n' : !key->number.digits;
}

static bool step_to_key(Reader *reader, uint32_t depth, const Field *key, bool is_senml) {
  static const char *const SENML_KEYS[] = {"n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"};
  if (key->kind == FIELD_TEXT) {
    step_to(&reader->path, depth, STEP_KEY, key->start, key->end - key->start);
  } else if (key->kind != FIELD_NUMBER || key->style.kind != CELL_INTEGER) {
    return false;
  } else if (is_senml && !key->number.negative &&
             key->number.digits < sizeof SENML_KEYS / sizeof *SENML_KEYS) {
    const char *name = SENML_KEYS[key->number.digits];
    step_to(&reader->path, depth, STEP_KEY, name, strlen(name));
  } else {
    step_to_number(&reader->path, depth, STEP_KEY, key->number);
  }
  return true;
}

// Reads what `item` holds. Returns its end, or NULL if it is not valid.
static const uint8_t *read_item(Reader *reader, NextItem next, Item item, const uint8_t *end) {
  if (item.field.kind < ITEM_ARRAY) {
    Field *field = add_field(reader, item.field.kind, item.field.start, item.field.end);
    field->style = item.field.style, field->number = item.field.number;
    return field->end;
  }
  if (item.field.kind > ITEM_MAP) return NULL;
  const uint8_t *at = item.field.end;
  uint32_t depth = reader->path.size;
  bool is_element = depth > 1 && reader->path.bytes[last_step(&reader->path)] != STEP_KEY, is_senml = false;
  for (uint64_t index = 0; at && index < item.count; index++) {
    Item inner = next(at, end);
    if (inner.field.kind == ITEM_BREAK && item.count == UNTIL_BREAK) return inner.field.end;
    reader->path.size = depth;
    if (is_overgrown(reader)) return NULL;
    if (item.field.kind == ITEM_ARRAY) {
      step_to_element(reader, depth, index, item.count == UNTIL_BREAK ? index + 1 : item.count);
      at = read_item(reader, next, inner, end);
      continue;
    }
    if (!step_to_key(reader, depth, &inner.field, is_senml)) return NULL;
    Item value = next(inner.field.end, end);
    bool names = is_element && !is_senml && value.field.kind == FIELD_TEXT && is_senml_name(&inner.field);
    at = read_item(reader, next, names ? as_kind(value, FIELD_NAME) : value, end);
    if (!names) continue;
    reader->path.size = depth;
    name_last_step(&reader->path, value.field.start, value.field.end - value.field.start);
    depth = reader->path.size, is_senml = true;
  }
  return at;
}

// Nearly any few bytes are some lone value, so only a map or an array counts.
static bool read_items(Reader *reader, NextItem next, Span message) {
  const uint8_t *end = message.data + message.size;
  Item item = next(message.data, end);
  return item.field.kind >= ITEM_ARRAY && read_item(reader, next, item, end) == end;
}
