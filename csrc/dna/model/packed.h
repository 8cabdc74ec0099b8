// Bases packed WORD_BASES to a word, the first at the top.
#pragma once

#include "common/vector.h"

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

// The 32 bases before `position`, the latest at the bottom.
INLINE uint64_t bases_behind(Packed packed, uint32_t position) {
  return (uint64_t)bases_along(packed, position - 2 * WORD_BASES, 1) << 32 |
         bases_along(packed, position - WORD_BASES, 1);
}

// The four words from each of `indices` on, for walks in all lanes at once.
INLINE void gather_words(Packed packed, Words indices, Words words[4]) {
  uint32_t last = packed.mask / WORD_BASES;
#if VECTOR_BYTES > 16
  if (LIKELY(!element_bits((Ints)indices > (int32_t)last - 3))) {
    uint32_t index[WIDTH];
    memcpy(index, &indices, sizeof index);
    __asm__("" : "+m"(index));
    X86_VECTOR rows[4], pairs[4];
#define FOUR_WORDS(lane) _mm_loadu_si128((const __m128i *)(packed.words + index[lane]))
    FOR_EACH (i, 4) {
#if VECTOR_BYTES == 64
      rows[i] = _mm512_inserti32x4(_mm512_castsi128_si512(FOUR_WORDS(i)), FOUR_WORDS(i + 4), 1);
      rows[i] = _mm512_inserti32x4(_mm512_inserti32x4(rows[i], FOUR_WORDS(i + 8), 2), FOUR_WORDS(i + 12), 3);
#else
      rows[i] = _mm256_inserti128_si256(_mm256_castsi128_si256(FOUR_WORDS(i)), FOUR_WORDS(i + 4), 1);
#endif
    }
#undef FOUR_WORDS
    FOR_EACH (i, 2) {
      pairs[i] = X86(unpacklo_epi32)(rows[2 * i], rows[2 * i + 1]);
      pairs[i + 2] = X86(unpackhi_epi32)(rows[2 * i], rows[2 * i + 1]);
    }
    FOR_EACH (i, 2) {
      words[2 * i] = (Words)X86(unpacklo_epi64)(pairs[2 * i], pairs[2 * i + 1]);
      words[2 * i + 1] = (Words)X86(unpackhi_epi64)(pairs[2 * i], pairs[2 * i + 1]);
    }
    return;
  }
#endif
  FOR_EACH (i, 4) words[i] = gather(packed.words, (indices + i) & last);
}

INLINE Words other_strand(Words bases) {
  bases = ~(bases >> 16 | bases << 16);
  bases = (bases >> 8 & 0x00FF00FF) | (bases & 0x00FF00FF) << 8;
  bases = (bases >> 4 & 0x0F0F0F0F) | (bases & 0x0F0F0F0F) << 4;
  return (bases >> 2 & 0x33333333) | (bases & 0x33333333) << 2;
}

// In each lane, the 32 bases that a walk met before it came to a position, and the 16 from there on. The
// first of each 16 is at the top.
typedef struct {
  Words earlier, latest, ahead;
} Surroundings;

INLINE Surroundings bases_around(Packed packed, Words position, Ints direction) {
  Ints back = direction < 0;
  Words start = position - (Words)choose(back, ints(WORD_BASES - 1), ints(2 * WORD_BASES));
  Words shift = start % WORD_BASES * 2, words[4];
  gather_words(packed, (start & packed.mask) / WORD_BASES, words);
  FOR_EACH (i, 3) words[i] = words[i] << shift | words[i + 1] >> 1 >> (31 - shift);
#define MET(i) (Words) choose(back, (Ints)other_strand(words[2 - i]), (Ints)words[i])
  return (Surroundings){MET(0), MET(1), MET(2)};
#undef MET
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
