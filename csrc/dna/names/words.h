// The words that names have had, such as barcodes, numbered in the order in which they came.
#pragma once

#include "common/vector.h"

enum { WORD_SIZE = 32, WORD_BITS = 13, MOST_WORDS = 1 << WORD_BITS, WORD_PROBES = 8 };

// Zeros follow its letters and digits.
typedef struct {
  uint8_t bytes[WORD_SIZE - 1], size;
} Word;

typedef struct {
  uint32_t count;
  Word words[MOST_WORDS];
  uint16_t slots[4 * MOST_WORDS];  // the encoder's, by hash: a word's number plus 1
} Dictionary;

// `text` has slack.
INLINE uint32_t word_size(const uint8_t *text) {
  uint64_t ends = 1ull << (WORD_SIZE - 1);
  for (int at = 0; at < WORD_SIZE; at += VECTOR_BYTES) {
    Bytes bytes = load_bytes(text + at);
    ends |= byte_bits((Bytes)((bytes - '0' > 9) & ((bytes | 0x20) - 'a' > 25))) << at;
  }
  return __builtin_ctzll(ends);
}

// Fills `parts` with the bytes of a Word, and returns a hash of them.
INLINE uint32_t read_word(const uint8_t *text, uint64_t parts[WORD_SIZE / 8]) {
  static const uint64_t KEPT[2 * WORD_SIZE / 8] = {-1, -1, -1, -1};
  uint64_t size = word_size(text), hash = 0;
  FOR_EACH (i, WORD_SIZE / 8) {
    parts[i] = load64(text + 8 * i) & load64((const uint8_t *)KEPT + WORD_SIZE - size + 8 * i);
    if (i == WORD_SIZE / 8 - 1) parts[i] |= size << 56;
    hash += parts[i] * (0x9E3779B97F4A7C15 >> 2 * i | 1);
  }
  return (hash >> 32 ^ hash) * 0x9E3779B1u;
}

// The number of the word at `text`, or -1 if it is new and there is no room. Of too many words with like
// hashes, one is forgotten, and gets a new number when it comes again.
INLINE int32_t dictionary_add(Dictionary *dictionary, const uint8_t *text) {
  uint64_t parts[WORD_SIZE / 8];
  uint32_t first = read_word(text, parts) >> (30 - WORD_BITS);
  uint16_t *slot;
  for (int probe = 0; probe < WORD_PROBES && *(slot = &dictionary->slots[first ^ probe]); probe++) {
    uint64_t differences = 0;
    FOR_EACH (i, WORD_SIZE / 8)
      differences |= parts[i] ^ load64((const uint8_t *)&dictionary->words[*slot - 1] + 8 * i);
    if (LIKELY(!differences)) return *slot - 1;
  }
  if (dictionary->count == MOST_WORDS) return -1;
  memcpy(&dictionary->words[dictionary->count], parts, WORD_SIZE);
  return (*slot = ++dictionary->count) - 1;
}

static void dictionary_clear(Dictionary *dictionary) {
  if (dictionary->count) memset(dictionary->slots, 0, sizeof dictionary->slots);
  dictionary->count = 0;
}
