// What lasts for a block or less. It is a stack, which goes back to any earlier `top`.
#pragma once

#include "heap.h"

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
