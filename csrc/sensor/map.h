// Values by a 64-bit hash.
#pragma once

#include "heap.h"

typedef struct {
  struct {
    uint64_t key, value;
  } *slots;
  uint32_t count, capacity;
} Map;

INLINE uint64_t hash_word(uint64_t hash, uint64_t word) {
  unsigned __int128 product = (unsigned __int128)(hash ^ word ^ 0xA0761D6478BD642F) * 0x9E3779B97F4A7C15;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t hash, const uint8_t *bytes, size_t size) {
  uint64_t last = size;
  for (; size >= 8; size -= 8, bytes += 8) hash = hash_word(hash, load64(bytes));
  FOR_EACH (i, size) last = last << 8 | bytes[i];
  return hash_word(hash_word(hash, size), last);
}

INLINE uint32_t map_slot(const Map *map, uint64_t key) {
  uint32_t slot = key >> 32 & (map->capacity - 1);
  while (map->slots[slot].key && map->slots[slot].key != (key | 1)) slot = (slot + 1) & (map->capacity - 1);
  return slot;
}

INLINE const uint64_t *map_find(const Map *map, uint64_t key) {
  if (!map->count) return NULL;
  uint32_t slot = map_slot(map, key);
  return map->slots[slot].key ? &map->slots[slot].value : NULL;
}

OUTLINE void map_put(Heap *heap, Map *map, uint64_t key, uint64_t value) {
  if (4 * (uint64_t)map->count >= 3 * (uint64_t)map->capacity) {
    Map larger = {.capacity = MAX(2 * map->capacity, 16)};
    FIT(heap, larger.slots, larger.capacity);
    FOR_EACH (i, map->capacity)
      if (map->slots[i].key) map_put(heap, &larger, map->slots[i].key, map->slots[i].value);
    heap_drop(heap, map->slots);
    *map = larger;
  }
  uint32_t slot = map_slot(map, key);
  map->count += !map->slots[slot].key;
  map->slots[slot].key = key | 1;
  map->slots[slot].value = value;
}
