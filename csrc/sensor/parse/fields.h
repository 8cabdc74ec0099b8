// Reads bytes as a sample that they may or may not be. A field is read with the 8 bytes from its start.
#pragma once

#include "wire_numbers.h"

// The field's bytes, at the top of a word, where differences wrap around as the field's would.
INLINE uint64_t field_at(const uint8_t *at, SampleType type) {
  int spare = 64 - 8 * type.size;
  if (type.big_endian == ORDER_SWAPPED_WORDS) return in_order(load64(at), 8, ORDER_SWAPPED_WORDS) << spare;
  return type.big_endian ? __builtin_bswap64(load64(at)) >> spare << spare : load64(at) << spare;
}

INLINE int change_bits(uint64_t change, SampleType type) {
  return change ? bit_length(absolute(change)) - (64 - 8 * type.size) + 2 : 0;
}

// Whether a float is 0, or of a size that a measurement might have.
INLINE bool is_usual_float(uint64_t field, SampleType type) {
  return !(field << 1) || (type.size == 4 ? (field << 1 >> 56) - 80 < 96 : (field << 1 >> 53) - 944 < 160);
}
