// Chances and their log-odds in bits, and sums across lanes in an order that every CPU keeps.
#pragma once

#include "common/range_coder.h"
#include "common/vector.h"

typedef float Quad __attribute__((vector_size(16)));
typedef int32_t IntQuad __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE_QUADS(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE_QUADS(a, b, ...) __builtin_shuffle(a, b, (IntQuad){__VA_ARGS__})
#endif

// Sixteen lanes summed to four.
INLINE Quad fold(const Floats parts[PARTS]) {
#if VECTOR_BYTES == 16
  return (parts[0] + parts[2]) + (parts[1] + parts[3]);
#else
#if VECTOR_BYTES == 64
  __m256 half = _mm512_castps512_ps256(parts[0]) + _mm512_extractf32x8_ps(parts[0], 1);
#else
  __m256 half = parts[0] + parts[1];
#endif
  return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#endif
}

// The sum, in every element.
INLINE Quad quad_total(Quad x) {
  x += SHUFFLE_QUADS(x, x, 2, 3, 0, 1);
  return x + SHUFFLE_QUADS(x, x, 1, 0, 3, 2);
}

INLINE Quad dot(const Lanes *a, const Lanes *b, int count) {
  Floats sums[PARTS];
  FOR_PARTS (p) sums[p] = a[0].f[p] * b[0].f[p];
  for (int i = 1; i < count; i++)
    FOR_PARTS (p) sums[p] += a[i].f[p] * b[i].f[p];
  return fold(sums);
}

INLINE void add_scaled(Lanes *restrict to, const Lanes *from, float factor, int count) {
  FOR_EACH (i, count)
    FOR_PARTS (p) to[i].f[p] += from[i].f[p] * factor;
}

// As `floats_within`.
INLINE Quad quad_within(Quad x, float limit) {
  IntQuad size = (IntQuad)x & INT32_MAX, most = (IntQuad)((Quad){0} + limit), over = size > most;
  return (Quad)((IntQuad)x ^ (over & (size ^ most)));
}

enum { MOST_ODDS = 18 };

// `odds` are within MOST_ODDS.
INLINE Quad squash(Quad odds) {
  IntQuad bits = __builtin_convertvector(odds * (float)-(1 << 23), IntQuad) + (127 << 23);
  Quad fraction = (Quad)((bits & 0x7FFFFF) | 127 << 23);
  Quad power = (Quad)(bits & 0x7F800000) * (fraction * fraction * (1.f / 3) + 2.f / 3);
  return 1.f / (1.f + power);
}

INLINE bool code_with_float(Coder *coder, float chance, bool bit) {
  return code_with_chance(coder, (int32_t)(chance * 65534.f) + 1, bit);
}
