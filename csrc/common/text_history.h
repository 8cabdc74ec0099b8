// The last 16 MiB of a text, and hash tables that say where in it a key was last seen. A match model looks
// its key up there, and predicts that what followed then will follow now.
#pragma once

#include "memory.h"

enum { WINDOW_BITS = 24, WINDOW = 1 << WINDOW_BITS };

typedef struct {
  uint8_t *ring;    // its first and last bytes have a margin of zeros
  uint32_t size;    // wraps around
  uint64_t recent;  // the last byte lowest
} History;

enum { LONGEST_CHECK = 32 };

static void history_init(History *history, Pool *pool) {
  history->ring = (uint8_t *)pool_table(pool, WINDOW + 2 * LONGEST_CHECK) + LONGEST_CHECK;
  history->recent = 0x0A0A0A0A0A0A0A0A;
}

INLINE uint8_t history_at(const History *history, uint32_t at) { return history->ring[at % WINDOW]; }

INLINE void history_push(History *history, uint8_t byte) {
  history->ring[history->size++ % WINDOW] = byte;
  history->recent = history->recent << 8 | byte;
}

// How many bytes before `at` equal the latest ones, up to LONGEST_CHECK.
INLINE int history_agreement(const History *history, uint32_t at) {
  const uint8_t *then = history->ring + at % WINDOW, *now = history->ring + history->size % WINDOW;
  uint64_t difference = load64(then - 8) ^ __builtin_bswap64(history->recent);
  int length = 0;
  while (!difference && (length += 8) < LONGEST_CHECK)
    difference = load64(then - length - 8) ^ load64(now - length - 8);
  return length + (difference ? __builtin_clzll(difference) / 8 : 0);
}

// Of the lowest `count` bytes.
INLINE uint32_t hash_bytes(uint64_t bytes, int count) {
  uint64_t hash =
      ((bytes & UINT64_MAX >> (64 - 8 * count)) + count) * (0x9E3779B97F4A7C15 + 0x632BE59BD9B4E01A * count);
  return hash >> 32 ^ hash >> 48;
}

// A hash table that starts small. It doubles by copying itself, so every entry is still found.
typedef struct {
  uint8_t *data;
  size_t size, most;  // in bytes, powers of two
} Table;

enum { FIRST_TABLE = 16 << 10 };

static Table table_new(Pool *pool, size_t most) {
  most = MAX(most, FIRST_TABLE);
  return (Table){pool_table(pool, most), FIRST_TABLE, most};
}

OUTLINE void table_double(Table *table) {
  table_fills(table->data, 2 * table->size);
  memcpy(table->data + table->size, table->data, table->size);
  table->size *= 2;
}

INLINE void table_reserve(Table *table, size_t size) {
  while (UNLIKELY(table->size < size) && table->size < table->most) table_double(table);
}

INLINE void *table_entry(const Table *table, uint32_t hash, size_t entry_size) {
  return table->data + (hash * entry_size & (table->size - 1));
}

// Notes that `key` is seen at `at`. Gives where it was seen last, or 0.
INLINE uint32_t index_swap(const Table *index, uint32_t key, uint32_t at) {
  uint32_t *entry = table_entry(index, key, sizeof *entry), check = key & -WINDOW, last = *entry ^ check;
  *entry = check | at % WINDOW;
  return last < WINDOW ? last : 0;
}
