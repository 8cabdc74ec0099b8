// The texts of ids and phrases, and an index that finds the token of a text. A full dictionary starts over.
// Old tokens then come to mean other bytes, but the same ones in encoder and decoder.
#pragma once

#include "common/text_history.h"
#include "tokens.h"

enum { DICTIONARY_SIZE = 1 << 22, DICTIONARY_WAYS = 4 };
typedef struct {
  uint8_t *bytes;
  uint32_t size, count;
  Table index;  // of tokens, each under the top bits of its hash
} Dictionary;

enum { CHECK_SHIFT = 48 };

static void dictionary_init(Dictionary *dictionary, Pool *pool) {
  dictionary->bytes = pool_table(pool, DICTIONARY_SIZE + 2 * BUFFER_SLACK);
  dictionary->index = table_new(pool, DICTIONARY_SIZE / 4);
}

INLINE const uint8_t *token_text(const Dictionary *dictionary, Token token) {
  return dictionary->bytes + (token >> POSITION_SHIFT) % DICTIONARY_SIZE;
}

INLINE uint64_t hash_text(const uint8_t *text, uint32_t length) {
  uint64_t hash = length;
  for (; length >= 8; text += 8, length -= 8) hash = (hash ^ hash >> 29 ^ load64(text)) * 0x9E3779B97F4A7C15;
  hash = (hash ^ hash >> 29 ^ (load64(text) & ((1ull << 8 * length) - 1))) * 0xD6E8FEB86659FD93;
  return hash ^ hash >> 32;
}

INLINE bool same_text(const uint8_t *a, const uint8_t *b, uint32_t length) {
  for (;; a += VECTOR_BYTES, b += VECTOR_BYTES, length -= VECTOR_BYTES) {
    uint64_t differences = byte_bits((Bytes)(load_bytes(a) != load_bytes(b)));
    if (length < VECTOR_BYTES) return !(differences & ((1ull << length) - 1));
    if (differences) return false;
  }
}

// The token that has this text, or 0.
INLINE Token dictionary_find(const Dictionary *dictionary, const uint8_t *text, uint32_t length) {
  uint64_t hash = hash_text(text, length);
  const Token *ways = table_entry(&dictionary->index, hash, DICTIONARY_WAYS * sizeof(Token));
  FOR_EACH (i, DICTIONARY_WAYS) {
    if (!((ways[i] ^ hash) >> CHECK_SHIFT) && token_length(ways[i]) == length &&
        same_text(token_text(dictionary, ways[i]), text, length))
      return ways[i];
  }
  return 0;
}

OUTLINE Token dictionary_add(Dictionary *dictionary, const uint8_t *text, uint32_t length, Token kind) {
  uint64_t hash = hash_text(text, length);
  Token token = hash >> CHECK_SHIFT << CHECK_SHIFT | (Token)dictionary->size << POSITION_SHIFT |
                length << LENGTH_SHIFT | kind;
  memcpy(dictionary->bytes + dictionary->size, text, length);
  dictionary->size = (dictionary->size + length) % DICTIONARY_SIZE;
  table_reserve(&dictionary->index, ++dictionary->count * (size_t)4 * sizeof(Token));
  Token *ways = table_entry(&dictionary->index, hash, DICTIONARY_WAYS * sizeof(Token));
  memmove(ways + 1, ways, (DICTIONARY_WAYS - 1) * sizeof(Token));
  return ways[0] = token;
}

// Returns the end, and may write a vector past it.
INLINE uint8_t *print_token(const Dictionary *dictionary, uint8_t *to, Token token) {
  if (is_number(token)) return print_number(to, token);
  const uint8_t *text = token_text(dictionary, token);
  uint32_t done = 0;
  do store_bytes(to + done, load_bytes(text + done));
  while ((done += VECTOR_BYTES) < token_length(token));
  return to + token_length(token);
}
