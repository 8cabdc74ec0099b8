// Memory in small pieces. A stream may have one channel or 10,000, so its state is counted piece by piece.
#pragma once

#include "common/memory.h"

// A sanitizer is told which parts of a slab are in use.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define FENCE_IN(data, size) \
  (ASAN_UNPOISON_MEMORY_REGION(data, size), ASAN_POISON_MEMORY_REGION(data + size, FENCE))
enum { FENCE = 64 };
#else
#define FENCE_IN(data, size) (void)0
enum { FENCE = 0 };
#endif

enum { ALIGNMENT = 64 };

INLINE size_t aligned(size_t size) { return (size + ALIGNMENT - 1) & -(size_t)ALIGNMENT; }

typedef struct __attribute__((aligned(ALIGNMENT))) Piece {
  struct Piece *next, **link;
  size_t size;
} Piece;

// What lasts from chunk to chunk.
typedef struct {
  Piece *first;
  size_t size;
} Heap;

// Zeroed.
OUTLINE void *heap_new(Heap *heap, size_t size) {
  size = aligned(size);
  Piece *piece = aligned_alloc(ALIGNMENT, sizeof *piece + size);
  if (!piece) give_up(STATUS_NO_MEMORY);
  *piece = (Piece){heap->first, &heap->first, size};
  if (piece->next) piece->next->link = &piece->next;
  heap->first = piece;
  heap->size += 2 * sizeof *piece + size;  // aligning costs the allocator about as much as the header
  return memset(piece + 1, 0, size);
}

INLINE size_t piece_size(const void *data) { return data ? ((const Piece *)data - 1)->size : 0; }

OUTLINE void heap_drop(Heap *heap, void *data) {
  if (!data) return;
  Piece *piece = (Piece *)data - 1;
  if ((*piece->link = piece->next)) piece->next->link = piece->link;
  heap->size -= 2 * sizeof *piece + piece->size;
  free(piece);
}

static void heap_clear(Heap *heap) {
  while (heap->first) heap_drop(heap, heap->first + 1);
}

// Lengthens an array, which may be NULL, with zeros.
OUTLINE void *heap_fit(Heap *heap, void *data, size_t size) {
  size_t held = piece_size(data);
  if (size <= held) return data;
  size_t step =
      (size_t)1 << MAX(bit_length(size) - 2, 0);  // a decoder then never holds more than its encoder
  void *moved = heap_new(heap, (size + step - 1) & -step);
  if (data) memcpy(moved, data, held);
  heap_drop(heap, data);
  return moved;
}

#define FIT(heap, array, count) ((array) = heap_fit(heap, array, (count) * sizeof *(array)))

// Values by a 64-bit hash.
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

// What lasts for a block or less. It is a stack, which goes back to any earlier `top`.
typedef struct {
  int slab;
  size_t used;
} ScratchTop;

typedef struct {
  Pool pool;
  ScratchTop top;
  uint8_t *slabs[24];  // each twice as large as the one before, and made when first needed
} Scratch;

// Not zeroed.
OUTLINE void *scratch_take(Scratch *scratch, size_t size) {
  enum { FIRST_SLAB = 32 << 10 };
  ScratchTop *top = &scratch->top;
  size_t room = aligned(size + FENCE);
  while (top->used + room > (size_t)FIRST_SLAB << top->slab) *top = (ScratchTop){top->slab + 1, 0};
  uint8_t **slab = &scratch->slabs[top->slab];
  if (!*slab) *slab = pool_add(&scratch->pool, aligned_alloc(ALIGNMENT, (size_t)FIRST_SLAB << top->slab), 0);
  uint8_t *data = *slab + top->used;
  top->used += room;
  FENCE_IN(data, size);
  return data;
}

#define TAKE(scratch, Type, count) ((Type *)scratch_take(scratch, (size_t)(count) * sizeof(Type)))
#define TAKE_ZEROS(scratch, Type, count) \
  ((Type *)memset(TAKE(scratch, Type, count), 0, (size_t)(count) * sizeof(Type)))
