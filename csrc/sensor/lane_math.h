// Arithmetic across the 16 lanes of a vector.
#pragma once

#include "common/sums.h"

INLINE float magnitude(float x) { return __builtin_fabsf(x); }
INLINE Floats magnitudes(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE float within(float x, float low, float high) {
  x = x > low ? x : low;
  return x < high ? x : high;
}

INLINE Lanes load_lanes(const float *at) {
  Lanes lanes;
  FOR_PARTS (p) lanes.f[p] = (Floats)load_bytes(at + p * WIDTH);
  return lanes;
}

INLINE void store_lanes(float *at, const Lanes *lanes) {
  FOR_PARTS (p) store_bytes(at + p * WIDTH, (Bytes)lanes->f[p]);
}

// Moves every value one lane down, and puts `value` in the last.
#define NEXT_ELEMENT(i, _) (i) + 1
INLINE void lanes_push(Lanes *x, float value) {
  FOR_PARTS (p) {
    Ints above = p + 1 < PARTS ? x->i[(p + 1) % PARTS] : (Ints)floats(value);
    x->i[p] = SHUFFLE(x->i[p], above, EACH_ELEMENT(NEXT_ELEMENT, ));
  }
}

// Adds to each integer all those in lower lanes.
#define EARLIER_ELEMENT(i, by) ((i) < (by) ? 0 : WIDTH + (i) - (by))
#define ADD_EARLIER(x, by) x += SHUFFLE(ints(0), x, EACH_ELEMENT(EARLIER_ELEMENT, by))
INLINE void lanes_accumulate(Lanes *x) {
  int32_t below = 0;
  FOR_PARTS (p) {
    ADD_EARLIER(x->i[p], 1);
    ADD_EARLIER(x->i[p], 2);
    if (WIDTH > 4) ADD_EARLIER(x->i[p], 4);
    if (WIDTH > 8) ADD_EARLIER(x->i[p], 8);
    x->i[p] += below;
    below = x->i[p][WIDTH - 1];
  }
}

// The inverse of `rough_log2`, for magnitudes up to 120.
INLINE Floats quick_exp2(Floats x) { return (Floats)(to_ints(x * (float)(1 << 23)) + (127 << 23)); }

INLINE float exp2_of(float x) { return quick_exp2(floats(x))[0]; }
INLINE float log2_of(float x) { return fine_log2(floats(x))[0]; }
