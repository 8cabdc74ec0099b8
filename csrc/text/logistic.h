// Chances and their log-odds in bits.
#pragma once

#include "common/range_coder.h"
#include "common/sums.h"

// As `floats_within`.
INLINE Quad quad_within(Quad x, float limit) {
  IntQuad size = (IntQuad)x & INT32_MAX, most = (IntQuad)((Quad){0} + limit), over = size > most;
  return (Quad)((IntQuad)x ^ (over & (size ^ most)));
}

enum { MOST_ODDS = 18 };

// The sum of `count` vectors of weighted inputs, in every element.
INLINE Quad weighted_odds(const Lanes *weights, const Lanes *inputs, int count) {
  return quad_within(dot_in_quad((const float *)weights, (const float *)inputs, count * LANES), MOST_ODDS);
}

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
