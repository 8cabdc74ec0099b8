// An object owns its memory through a pool, so that a kernel can give up anywhere without a leak.
#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include "base.h"

#ifdef SANITIZE_TABLES
#include <sanitizer/asan_interface.h>
#endif

enum { POOL_BLOCKS = 48, HUGE_PAGE = 2 << 20 };

// Vector loops may read and write this far past a buffer's end.
enum { BUFFER_SLACK = 256 };

typedef struct {
  int count;
  struct {
    void *start;
    size_t mapped;  // 0 for a block from malloc
  } blocks[POOL_BLOCKS];
} Pool;

static inline void *pool_add(Pool *pool, void *start, size_t mapped) {
  if (pool->count == POOL_BLOCKS) abort();
  if (start == NULL || start == MAP_FAILED) give_up(STATUS_NO_MEMORY);
  pool->blocks[pool->count].start = start;
  pool->blocks[pool->count++].mapped = mapped;
  return start;
}

#ifndef SANITIZE_TABLES
// Zeroed memory that costs nothing until it is touched.
static inline void *pool_table(Pool *pool, size_t size) {
  size_t alignment = size >= HUGE_PAGE ? HUGE_PAGE : 1, mapped = size + 2 * alignment;
  void *start = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  return (void *)(((uintptr_t)pool_add(pool, start, mapped) + alignment - 1) & -alignment);
}

static inline void table_unmap(void *start, size_t mapped) { munmap(start, mapped); }
#else
// AddressSanitizer does not watch mapped memory, and is slow to free large blocks of its own. So a table
// lies between two wide guards, and the rest of its last page is poisoned.
enum { TABLE_GUARD = 1 << 30, TABLE_PAGE = 64 << 10 };

static inline void *pool_table(Pool *pool, size_t size) {
  size_t usable = (size + TABLE_PAGE - 1) & -(size_t)TABLE_PAGE, mapped = usable + 2 * (size_t)TABLE_GUARD;
  void *start = mmap(NULL, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  char *table = (char *)pool_add(pool, start, mapped) + TABLE_GUARD;
  if (mprotect(table, usable, PROT_READ | PROT_WRITE)) give_up(STATUS_NO_MEMORY);
  __asan_poison_memory_region(table + size, usable - size);
  return table;
}

static inline void table_unmap(void *start, size_t mapped) {
  __asan_unpoison_memory_region((char *)start + mapped - TABLE_GUARD - TABLE_PAGE, TABLE_PAGE);
  munmap(start, mapped);
}
#endif

// Says that `size` bytes of a table are about to be in use, so that large pages pay.
static inline void table_fills(void *table, size_t size) {
#if defined MADV_HUGEPAGE && !defined SANITIZE_TABLES
  if (size >= HUGE_PAGE) madvise(table, (size + HUGE_PAGE - 1) & -(size_t)HUGE_PAGE, MADV_HUGEPAGE);
#else
  (void)table, (void)size;
#endif
}

// A zeroed object whose first member is the pool that owns it.
static inline void *object_new(size_t size) {
  Pool pool = {0};
  Pool *object = pool_table(&pool, size);
  *object = pool;
  return object;
}

static inline void object_free(void *object) {
  Pool pool = *(Pool *)object;
  FOR_EACH (i, pool.count) {
    if (pool.blocks[i].mapped) {
      table_unmap(pool.blocks[i].start, pool.blocks[i].mapped);
    } else {
      free(pool.blocks[i].start);
    }
  }
}

typedef struct {
  uint8_t *data;
  size_t size, capacity;
  int block;
} Buffer;

OUTLINE void buffer_grow(Pool *pool, Buffer *buffer, size_t capacity) {
  capacity = MAX(capacity, 2 * buffer->capacity);
  if (buffer->data == NULL) {
    buffer->data = pool_add(pool, malloc(capacity + BUFFER_SLACK), 0);
    buffer->block = pool->count - 1;
  } else {
    void *moved = realloc(buffer->data, capacity + BUFFER_SLACK);
    if (moved == NULL) give_up(STATUS_NO_MEMORY);
    buffer->data = pool->blocks[buffer->block].start = moved;
  }
  buffer->capacity = capacity;
}

INLINE void *buffer_reserve(Pool *pool, Buffer *buffer, size_t capacity) {
  if (UNLIKELY(capacity >= buffer->capacity)) buffer_grow(pool, buffer, capacity + 1);
  return buffer->data;
}

// Makes the buffer `size` bytes long. What follows is zeroed, so that reading ahead is reproducible.
INLINE void *buffer_resize(Pool *pool, Buffer *buffer, size_t size) {
  buffer_reserve(pool, buffer, size);
  memset(buffer->data + size, 0, BUFFER_SLACK);
  buffer->size = size;
  return buffer->data;
}

// Lengthens the buffer and returns its new part.
INLINE void *buffer_extend(Pool *pool, Buffer *buffer, size_t size) {
  buffer_reserve(pool, buffer, buffer->size + size);
  buffer->size += size;
  return buffer->data + buffer->size - size;
}

INLINE void buffer_append(Pool *pool, Buffer *buffer, const void *data, size_t size) {
  memcpy(buffer_extend(pool, buffer, size), data, size);
}

INLINE void buffer_append32(Pool *pool, Buffer *buffer, uint32_t value) {
  buffer_append(pool, buffer, &value, sizeof value);
}
