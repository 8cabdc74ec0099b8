// Memory in small pieces. A stream may have one channel or 10,000, so its state is counted piece by piece.
#pragma once

#include "common/memory.h"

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
