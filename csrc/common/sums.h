// Sums of floats across lanes, in one order at every vector width.
#pragma once

#include "vector.h"

typedef float Quad __attribute__((vector_size(16)));
typedef int32_t IntQuad __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE_QUAD(x, ...) __builtin_shufflevector(x, x, __VA_ARGS__)
#else
#define SHUFFLE_QUAD(x, ...) __builtin_shuffle(x, (IntQuad){__VA_ARGS__})
#endif

INLINE Floats load_floats(const float *at) { return (Floats)load_bytes(at); }

// The sum of all lanes, in every element.
INLINE Quad sum_in_quad(const Floats parts[PARTS]) {
#if VECTOR_BYTES == 16
  Quad sums = (parts[0] + parts[2]) + (parts[1] + parts[3]);
#else
#if VECTOR_BYTES == 64
  __m256 half = _mm512_castps512_ps256(parts[0]) + _mm512_extractf32x8_ps(parts[0], 1);
#else
  __m256 half = parts[0] + parts[1];
#endif
  Quad sums = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#endif
  sums += SHUFFLE_QUAD(sums, 2, 3, 0, 1);
  return sums + SHUFFLE_QUAD(sums, 1, 0, 3, 2);
}

INLINE float lanes_sum(const Lanes *x) { return sum_in_quad(x->f)[0]; }

// Here and below, `count` is a multiple of LANES.
INLINE Quad dot_in_quad(const float *a, const float *b, int count) {
  Floats sums[PARTS] = {0};
  if (count)
    FOR_PARTS (p) sums[p] = load_floats(a + p * WIDTH) * load_floats(b + p * WIDTH);
  for (int i = LANES; i < count; i += LANES)
    FOR_PARTS (p) sums[p] += load_floats(a + i + p * WIDTH) * load_floats(b + i + p * WIDTH);
  return sum_in_quad(sums);
}

INLINE float dot(const float *a, const float *b, int count) { return dot_in_quad(a, b, count)[0]; }

INLINE void add_scaled(float *to, const float *from, float factor, int count) {
  for (int i = 0; i < count; i += WIDTH)
    store_bytes(to + i, (Bytes)(load_floats(to + i) + load_floats(from + i) * factor));
}
