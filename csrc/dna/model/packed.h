// Bases packed WORD_BASES to a word, the first at the top.
#pragma once

#include "common/base.h"

enum { WORD_BASES = 16 };

typedef struct {
  const uint32_t *words;
  uint32_t mask;  // of positions, if the words are a ring
} Packed;

INLINE const uint32_t *packed_word(Packed packed, uint32_t position) {
  return &packed.words[(position & packed.mask) / WORD_BASES];
}

// The 16 bases that a walk from `position` meets, the first at the top.
INLINE uint32_t bases_along(Packed packed, uint32_t position, int direction) {
  if (direction < 0) position -= WORD_BASES - 1;
  uint64_t words =
      (uint64_t)*packed_word(packed, position) << 32 | *packed_word(packed, position + WORD_BASES);
  uint32_t bases = words << 2 * (position % WORD_BASES) >> 32, turned = __builtin_bswap32(~bases);
  turned = (turned >> 4 & 0x0F0F0F0F) | (turned & 0x0F0F0F0F) << 4;
  return direction < 0 ? (turned >> 2 & 0x33333333) | (turned & 0x33333333) << 2 : bases;
}

// The 32 bases that a walk met before it came to `position`, the latest at the bottom.
INLINE uint64_t bases_behind(Packed packed, uint32_t position, int direction) {
  return (uint64_t)bases_along(packed, position - 2 * WORD_BASES * direction, direction) << 32 |
         bases_along(packed, position - WORD_BASES * direction, direction);
}

// A product sets four bases a byte apart, or brings them together again, in reverse order.
INLINE void unpack_word(uint32_t word, uint8_t *bases) {
  FOR_EACH (i, 4) {
    uint32_t spread = (word >> (24 - 8 * i) & 255) * 0x40100401ull >> 6 & 0x03030303;
    memcpy(bases + 4 * i, &spread, sizeof spread);
  }
}

INLINE uint32_t pack_word(const uint8_t *bases) {
  uint32_t word = 0;
  FOR_EACH (i, 4) {
    uint32_t four;
    memcpy(&four, bases + 4 * i, sizeof four);
    word = word << 8 | (four & 0x03030303) * 0x40100401u >> 24;
  }
  return word;
}
