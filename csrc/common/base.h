// Small helpers, and the way a kernel gives up: it jumps back to its entry point with a status.
#pragma once

#include <fenv.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels assume a little-endian CPU."
#endif

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline, unused))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define FOR_EACH(i, count) for (int i = 0; i < (int)(count); i++)
#define FOR_SET_BITS(i, bits) \
  for (uint32_t i##_left = (bits), i; i##_left && (i = __builtin_ctz(i##_left), 1); i##_left &= i##_left - 1)

enum { STATUS_OK, STATUS_DAMAGED, STATUS_NO_MEMORY };

static _Thread_local jmp_buf *entry_point;

OUTLINE __attribute__((noreturn, cold)) void give_up(int status) { longjmp(*entry_point, status); }

// A decoder's check of what it has read.
INLINE void require(bool condition) {
  if (UNLIKELY(!condition)) give_up(STATUS_DAMAGED);
}

// The body of an entry point. Another library may have changed the rounding or denormal mode of this
// thread, which would change the output, so `call` runs in the default one.
#define RETURN_STATUS_OF(call)     \
  fenv_t callers_mode;             \
  jmp_buf here;                    \
  volatile int status = STATUS_OK; \
  fegetenv(&callers_mode);         \
  fesetenv(FE_DFL_ENV);            \
  entry_point = &here;             \
  switch (setjmp(here)) {          \
    case STATUS_OK:                \
      call;                        \
      break;                       \
    case STATUS_DAMAGED:           \
      status = STATUS_DAMAGED;     \
      break;                       \
    default:                       \
      status = STATUS_NO_MEMORY;   \
  }                                \
  entry_point = NULL;              \
  fesetenv(&callers_mode);         \
  return status

INLINE uint64_t load64(const void *at) {
  uint64_t word;
  memcpy(&word, at, sizeof word);
  return word;
}

INLINE int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

INLINE uint32_t hash_pair(uint32_t context, uint32_t value) {
  uint32_t hash = (context + value + 1) * 0x9E3779B1u;
  return hash ^ hash >> 15;
}

// Evenly spread over [-1, 1).
INLINE float next_random(uint32_t *seed) {
  *seed = *seed * 1664525u + 1013904223u;
  return (float)(*seed >> 8) / 8388608.f - 1.f;
}
