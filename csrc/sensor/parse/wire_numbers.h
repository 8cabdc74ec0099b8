// Writes a number as binary formats hold it. The encoder takes a style for a field only after it has seen
// that this gives the field's very bytes.
#pragma once

#include "numerals.h"

// A `Style` of the kinds CELL_INTEGER and CELL_FLOAT has one of these as its `marks`.
enum {
  WIRE_FIXED,   // `width` bytes, in the order that `group` names
  WIRE_VARINT,  // protobuf's, of the number's lowest `width` bytes
  // In these two, an integer takes the fewest bytes from `width` on, and a float the fewest from 2 to the
  // power of `exponent_width` on. `group` has the habits below.
  WIRE_CBOR,
  WIRE_MSGPACK,
  // A label may have one of these in a number's place. They are made from the `group` bytes before, which
  // Modbus's CRC follows, and which the others replace.
  WIRE_CHECKSUM,
  WIRE_HEX,
  WIRE_CAPITAL_HEX,
  WIRE_BASE64,
};
enum { ORDER_LITTLE, ORDER_BIG, ORDER_SWAPPED_WORDS };
enum { WHOLE_AS_INTEGER = 1, POSITIVE_AS_SIGNED = 2, HABITS = 4 };

// Floats of all sizes go to the models as doubles, and so do the integers among them.
INLINE int float_size_of(Style style) { return style.kind == CELL_FLOAT ? 8 : 0; }

INLINE uint64_t low_bytes(uint64_t bits, int size) {
  return size < 8 ? bits & ((1ull << 8 * size) - 1) : bits;
}
INLINE int64_t sign_extended(uint64_t bits, int size) {
  return (int64_t)(bits << (64 - 8 * size)) >> (64 - 8 * size);
}

// From a number of 1 to 8 bytes to what lies in memory, or back.
INLINE uint64_t in_order(uint64_t bits, int size, int order) {
  if (order == ORDER_SWAPPED_WORDS)
    return (bits & 0x00FF00FF00FF00FF) << 8 | (bits >> 8 & 0x00FF00FF00FF00FF);
  return order ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits;
}

INLINE uint64_t read_fixed(const uint8_t *at, int size, int order) {
  uint64_t bits = 0;
  FOR_EACH (i, size) bits |= (uint64_t)at[i] << 8 * i;
  return in_order(bits, size, order);
}

INLINE uint8_t *write_fixed(uint8_t *out, uint64_t bits, int size, int order) {
  bits = in_order(bits, size, order);
  return (uint8_t *)memcpy(out, &bits, sizeof bits) + size;
}

INLINE uint64_t float_bits_of(double x, int size) { return ordinal_bits(ordinal_of(x, size), size); }

static uint8_t *write_tagged_float(uint8_t *out, Style style, double x) {
  int scale = MAX(style.exponent_width, style.marks == WIRE_CBOR ? 1 : 2);
  while (scale < 3 && float_value(float_bits_of(x, 1 << scale), 1 << scale) != x) scale++;
  *out = (style.marks == WIRE_CBOR ? 0xF8 : 0xC8) + scale;
  return write_fixed(out + 1, float_bits_of(x, 1 << scale), 1 << scale, ORDER_BIG);
}

static uint8_t *write_tagged_integer(uint8_t *out, Style style, int64_t n) {
  bool is_cbor = style.marks == WIRE_CBOR,
       is_signed = !is_cbor && (n < 0 || style.group & POSITIVE_AS_SIGNED);
  uint64_t magnitude = n < 0 ? ~n : n;
  int major = n < 0 ? 0x20 : 0, scale = 0;
  if (!style.width && magnitude < (is_cbor ? 24 : n < 0 ? 32 : 128))
    return *out = is_cbor ? major | magnitude : (uint8_t)n, out + 1;
  while (scale < 3 && (1 << scale < style.width || bit_length(magnitude) + is_signed > 8 << scale)) scale++;
  *out = (is_cbor ? major + 24 : is_signed ? 0xD0 : 0xCC) + scale;
  return write_fixed(out + 1, is_cbor ? magnitude : (uint64_t)n, 1 << scale, ORDER_BIG);
}

// Writes at most 16 bytes, whatever the style.
OUTLINE uint8_t *write_wire_number(uint8_t *out, Style style, Number number) {
  bool is_float = style.kind == CELL_FLOAT;
  double x = double_of(number.digits);
  int64_t n = 0;
  if (is_float) {
    n = rounded_down(x);
  } else {
    count_units(number, 0, &n);
  }
  int size = MIN(MAX(style.width, 1), 8);
  if (style.marks == WIRE_FIXED)
    return write_fixed(out, is_float ? float_bits_of(x, size < 8 ? 4 : 8) : (uint64_t)n, size, style.group);
  if (style.marks == WIRE_VARINT) {
    uint64_t rest = low_bytes(n, size);
    for (; rest > 127; rest >>= 7) *out++ = rest | 128;
    return *out = rest, out + 1;
  }
  return is_float && !(style.group & WHOLE_AS_INTEGER && (double)n == x)
             ? write_tagged_float(out, style, x)
             : write_tagged_integer(out, style, n);
}

OUTLINE uint16_t modbus_checksum(const uint8_t *at, size_t size) {
  uint16_t crc = 0xFFFF;
  FOR_EACH (i, size) {
    uint8_t byte = crc ^ at[i];
    crc = crc >> 8 ^ byte << 6 ^ byte << 7 ^ (__builtin_parity(byte) ? 0xC001 : 0);
  }
  return crc;
}

INLINE int letter_bits(int wire) { return wire == WIRE_BASE64 ? 6 : 4; }
INLINE const char *letters_of(int wire) {
  return wire == WIRE_BASE64 ? "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
         : wire == WIRE_HEX  ? "0123456789abcdef"
                             : "0123456789ABCDEF";
}

// `end` is that of the `size` bytes. The output grows by at most `size` and 3 more.
OUTLINE uint8_t *write_derived(uint8_t *end, uint8_t size, int wire) {
  uint8_t bytes[256] = {0}, *start = end - size, *out = start;
  if (wire == WIRE_CHECKSUM) return write_fixed(end, modbus_checksum(start, size), 2, ORDER_LITTLE);
  memcpy(bytes, start, size);
  for (int at = 0, bits = letter_bits(wire); at < 8 * size; at += bits)
    *out++ = letters_of(
        wire)[(bytes[at / 8] << 8 | bytes[at / 8 + 1]) >> (16 - bits - at % 8) & ((1 << bits) - 1)];
  while (wire == WIRE_BASE64 && (out - start) % 4) *out++ = '=';
  return out;
}
