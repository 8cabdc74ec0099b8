// Codes one symbol in each lane from a network's outputs, and gives back the network's errors.
//
// The network has an output for each symbol, which is the logarithm to base 2 of a weight. A symbol's chance
// is its share of all the weights, rounded to 20 bits and never 0. The error of an output is 1 for the true
// symbol and 0 for the others, less that chance, which is the gradient of the code's length.
#pragma once

#include "lanes.h"
#include "layer.h"

typedef struct {
  Lanes weights[MAX_UNITS];  // each symbol's chance, once multiplied by `inverse`
  Lanes inverse;
} Softmax;

// `logits` are Q22, in bits. An encoder passes `symbols` in, and a decoder gets them back.
INLINE void code_softmax(LaneCoders *lanes, Softmax *restrict softmax, const Lanes *logits, int count,
                         Lanes *restrict symbols, bool decoding) {
  enum { BITS = 20 };
  Lanes below[MAX_UNITS + 1], total = {0}, scale, points = {0};
  if (decoding)
    FOR_EACH (lane, lanes->count) points.lane[lane] = coder_peek(&lanes->coders[lane], BITS);
  FOR_EACH (k, count)
    FOR_PARTS (p) {
      below[k].f[p] = total.f[p];
      total.f[p] += softmax->weights[k].f[p] = rough_exp2(logits[k].i[p]);
    }
  FOR_PARTS (p) {
    softmax->inverse.f[p] = 1.f / total.f[p];
    scale.f[p] = softmax->inverse.f[p] * (float)((1 << BITS) - 2 * MAX_UNITS);
    below[count].i[p] = ints(1 << BITS);
  }
  Lanes found, floor = {0};  // every symbol gets at least 1
  FOR_PARTS (p) found.i[p] = ints(count - 1);
  FOR_EACH (k, count)
    FOR_PARTS (p) {
      below[k].i[p] = to_ints(below[k].f[p] * scale.f[p]) + floor.i[p];
      floor.i[p] += 1;
      if (decoding) found.i[p] += (points.i[p] - below[k].i[p]) >> 31;
    }
  if (decoding) *symbols = found;
  FOR_PARTS (p) symbols->i[p] &= lanes->active.i[p];
  FOR_EACH (lane, lanes->count) {
    const int32_t *start = (const int32_t *)below + symbols->lane[lane] * LANES + lane;
    code_interval(&lanes->coders[lane], start[0], start[LANES] - start[0], BITS, decoding);
  }
}

// The truth less the prediction, times `scale`, for `count` symbols. Idle lanes have no error.
INLINE void softmax_errors(const Softmax *softmax, const LaneCoders *lanes, int count, const Lanes *symbols,
                           int scale, Lanes *restrict errors) {
  FOR_PARTS (p) {
    Floats factor = floats_if(lanes->active.i[p], softmax->inverse.f[p] * (float)scale);
    Ints one = lanes->active.i[p] & scale, distance = symbols->i[p];
    FOR_EACH (k, count) {
      errors[k].i[p] = (one & (distance == 0)) - to_ints(softmax->weights[k].f[p] * factor + 0.5f);
      distance -= 1;
    }
  }
}
