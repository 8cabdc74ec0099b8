// Vector types of the CPU's own width, and all that differs between instruction sets.
//
// A model works on LANES values at once, held in PARTS native vectors. Every operation here gives the
// same bits at every width: nothing sums across lanes, and nothing is approximate.
#pragma once

#include "base.h"

#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#define X86_VECTOR __m512i
#define EACH_ELEMENT(f, x)                                                                            \
  f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x), f(8, x), f(9, x), f(10, x), \
      f(11, x), f(12, x), f(13, x), f(14, x), f(15, x)
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#define X86_VECTOR __m256i
#define EACH_ELEMENT(f, x) f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x)
#elif defined(__x86_64__) || defined(__aarch64__)
#define VECTOR_BYTES 16
#define EACH_ELEMENT(f, x) f(0, x), f(1, x), f(2, x), f(3, x)
#ifdef __x86_64__
#define X86(name) _mm_##name
#define X86_VECTOR __m128i
#endif
#else
#error "The kernels need x86-64 or 64-bit Arm."
#endif

#ifdef X86
#include <immintrin.h>
#define BINARY(x86, neon, type, a, b) ((type)X86(x86)((X86_VECTOR)(a), (X86_VECTOR)(b)))
#define VECTOR_REGISTER "+v"
#else
#include <arm_neon.h>
#define BINARY(x86, neon, type, a, b) ((type)neon(a, b))
#define VECTOR_REGISTER "+w"
#endif

// Stops the compiler from reordering a long sum into more values than there are registers.
#define KEEP_IN_REGISTER(vector) __asm__("" : VECTOR_REGISTER(vector))

enum { LANES = 16, WIDTH = VECTOR_BYTES / 4, PARTS = LANES / WIDTH };
#define FOR_LANES(lane) FOR_EACH (lane, LANES)
#define FOR_PARTS(part) _Pragma("GCC unroll 4") FOR_EACH (part, PARTS)

typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t Shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t HalfShorts __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t HalfBytes __attribute__((vector_size(VECTOR_BYTES / 2)));

// One 32-bit value for each lane, or a row of 32 16-bit values.
typedef union __attribute__((aligned(64))) {
  Ints i[PARTS];
  Words u[PARTS];
  Floats f[PARTS];
  Shorts s[PARTS];
  int32_t lane[LANES];
  uint32_t word[LANES];
  float real[LANES];
  int16_t half[2 * LANES];
} Lanes;

static const Lanes LANE_INDEX = {.lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};

#define SAME(i, x) x
INLINE Ints ints(int32_t x) { return (Ints){EACH_ELEMENT(SAME, x)}; }
INLINE Floats floats(float x) { return (Floats){EACH_ELEMENT(SAME, x)}; }
INLINE Shorts shorts(int16_t x) { return (Shorts){0} + x; }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Ints to_ints(Floats x) { return __builtin_convertvector(x, Ints); }  // x must be in range

INLINE Bytes load_bytes(const void *at) {
  Bytes bytes;
  memcpy(&bytes, at, sizeof bytes);
  return bytes;
}

INLINE void store_bytes(void *at, Bytes bytes) { memcpy(at, &bytes, sizeof bytes); }

// One part of LANES 16-bit values in memory.
INLINE void store_shorts(int16_t *to, int part, Ints values) {
  HalfShorts narrow = __builtin_convertvector(values, HalfShorts);
  memcpy(to + part * WIDTH, &narrow, sizeof narrow);
}

INLINE Ints load_shorts(const int16_t *from, int part) {
  HalfShorts narrow;
  memcpy(&narrow, from + part * WIDTH, sizeof narrow);
  return __builtin_convertvector(narrow, Ints);
}

// A mask has all bits of an element set, or none.
INLINE Ints choose(Ints mask, Ints yes, Ints no) { return (mask & yes) | (~mask & no); }
INLINE Floats floats_if(Ints mask, Floats x) { return (Floats)(mask & (Ints)x); }

#if defined(X86) && VECTOR_BYTES == 16
INLINE Ints ints_min(Ints a, Ints b) { return choose(a < b, a, b); }
INLINE Ints ints_max(Ints a, Ints b) { return choose(a > b, a, b); }
#else
INLINE Ints ints_min(Ints a, Ints b) { return BINARY(min_epi32, vminq_s32, Ints, a, b); }
INLINE Ints ints_max(Ints a, Ints b) { return BINARY(max_epi32, vmaxq_s32, Ints, a, b); }
#endif
INLINE Ints at_most(Ints x, int32_t high) { return ints_min(x, ints(high)); }
INLINE Ints clamp(Ints x, int32_t low, int32_t high) { return at_most(ints_max(x, ints(low)), high); }

// Limits the magnitude through the bits, where CPUs cannot differ over zeros and NaNs.
INLINE Floats floats_within(Floats x, float limit) {
  return (Floats)(ints_min((Ints)x & INT32_MAX, (Ints)floats(limit)) | ((Ints)x & INT32_MIN));
}

INLINE Shorts shorts_max(Shorts a, Shorts b) { return BINARY(max_epi16, vmaxq_s16, Shorts, a, b); }
INLINE Shorts add_saturated(Shorts a, Shorts b) { return BINARY(adds_epi16, vqaddq_s16, Shorts, a, b); }

// Two 16-bit values in each 32-bit element.
INLINE Ints pair_up(Ints low, Ints high) { return (low & 0xFFFF) | (Ints)((Words)high << 16); }

#ifdef X86
// The sums of neighbouring products.
INLINE Ints dot_pairs(Shorts a, Shorts b) { return BINARY(madd_epi16, , Ints, a, b); }
INLINE Shorts multiply_high(Shorts a, Shorts b) { return BINARY(mulhi_epi16, , Shorts, a, b); }
#else
INLINE Ints dot_pairs(Shorts a, Shorts b) {
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}
INLINE Shorts multiply_high(Shorts a, Shorts b) {
  return vuzp2q_s16((Shorts)vmull_s16(vget_low_s16(a), vget_low_s16(b)), (Shorts)vmull_high_s16(a, b));
}
#endif

// The top bit of each byte, and of each element.
#if VECTOR_BYTES == 64
INLINE uint64_t byte_bits(Bytes mask) { return _mm512_movepi8_mask((__m512i)mask); }
INLINE uint32_t element_bits(Ints mask) { return _mm512_movepi32_mask((__m512i)mask); }
#elif defined(X86)
INLINE uint64_t byte_bits(Bytes mask) { return (uint32_t)X86(movemask_epi8)((X86_VECTOR)mask); }
INLINE uint32_t element_bits(Ints mask) { return X86(movemask_ps)((Floats)mask); }
#else
INLINE uint64_t byte_bits(Bytes mask) {
  Bytes bits = (mask >> 7) << (Bytes){0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
  return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}
INLINE uint32_t element_bits(Ints mask) { return vaddvq_u32((Words)mask >> 31 << (Words){0, 1, 2, 3}); }
#endif

// Scalar loads are as fast as the gather instructions on most CPUs, and far faster on some.
#define ELEMENT_AT(i, table) table[index[i]]
INLINE Words gather(const uint32_t *table, Words indices) {
  uint32_t index[WIDTH];
  memcpy(index, &indices, sizeof index);
  __asm__("" : "+m"(index));  // from memory, since moving each out of the vector is slower
  return (Words){EACH_ELEMENT(ELEMENT_AT, table)};
}

// `table` has 128 entries, and every index is below that.
INLINE Bytes look_up_bytes(const uint8_t *table, Bytes indices) {
  Bytes found = {0};
#if VECTOR_BYTES > 16
  FOR_EACH (row, 8) {
    __m128i part = _mm_loadu_si128((const __m128i *)table + row);
#if VECTOR_BYTES == 64
    Bytes entries = (Bytes)_mm512_broadcast_i32x4(part);
#else
    Bytes entries = (Bytes)_mm256_broadcastsi128_si256(part);
#endif
    found |=
        BINARY(shuffle_epi8, , Bytes, entries, indices) & (Bytes)((indices & 0x70) == (uint8_t)(16 * row));
  }
#elif defined(X86)
  FOR_EACH (i, VECTOR_BYTES) found[i] = table[indices[i]];
#else
  found = vqtbx4q_u8(vqtbl4q_u8(vld1q_u8_x4(table), indices), vld1q_u8_x4(table + 64), indices - 64);
#endif
  return found;
}

// Logarithm and power of two, linear between whole powers. A network that learns on them absorbs the rest.
INLINE Floats rough_log2(Floats x) { return to_floats((Ints)x - (127 << 23)) * (1.f / (1 << 23)); }
INLINE Floats fine_log2(Floats x) {  // within 0.008
  Floats fraction = (Floats)(((Ints)x & 0x7FFFFF) | 127 << 23) - 1.f;
  return rough_log2(x) + fraction * (1.f - fraction) * 0.3466f;
}
INLINE Floats rough_exp2(Ints q22) { return (Floats)(clamp(q22, -(50 << 22), 50 << 22) * 2 + (127 << 23)); }
INLINE Floats rough_inverse_root(Floats x) { return (Floats)(0x5F3759DF - ((Ints)x >> 1)); }

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif
#define FROM_THE_END(i, _) WIDTH - 1 - (i)
INLINE Shorts shorts_reversed(Shorts x) {
  Words pairs = (Words)SHUFFLE((Ints)x, (Ints)x, EACH_ELEMENT(FROM_THE_END, ));
  return (Shorts)(pairs << 16 | pairs >> 16);
}

#define UPPER_ROW(i, distance) ((i) & (distance) ? WIDTH + (i) - (distance) : (i))
#define LOWER_ROW(i, distance) ((i) & (distance) ? WIDTH + (i) : (i) + (distance))
#define SWAP_CORNERS(rows, distance)                                       \
  _Pragma("GCC unroll 16") FOR_EACH (i, WIDTH) {                           \
    if (i & distance) continue;                                            \
    Ints a = rows[i], b = rows[i | distance];                              \
    rows[i] = SHUFFLE(a, b, EACH_ELEMENT(UPPER_ROW, distance));            \
    rows[i | distance] = SHUFFLE(a, b, EACH_ELEMENT(LOWER_ROW, distance)); \
  }

// to[i].lane[j] = from[j].lane[i], for LANES rows that do not overlap.
INLINE void transpose(Lanes *restrict to, const Lanes *restrict from) {
  FOR_EACH (tile, PARTS * PARTS) {
    int down = tile / PARTS, across = tile % PARTS;
    Ints rows[WIDTH];
    _Pragma("GCC unroll 16") FOR_EACH (i, WIDTH) rows[i] = from[down * WIDTH + i].i[across];
    SWAP_CORNERS(rows, 1)
    SWAP_CORNERS(rows, 2)
#if VECTOR_BYTES >= 32
    SWAP_CORNERS(rows, 4)
#endif
#if VECTOR_BYTES >= 64
    SWAP_CORNERS(rows, 8)
#endif
    _Pragma("GCC unroll 16") FOR_EACH (i, WIDTH) to[across * WIDTH + i].i[down] = rows[i];
  }
}
