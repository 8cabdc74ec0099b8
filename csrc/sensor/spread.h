// Predicts how large a channel's next error will be. It weighs the logarithms of recent errors at several
// time scales against hints from the matched frame and the other channels, and learns those weights.
#pragma once

#include "lane_math.h"

enum {
  HINT_GUESS = 6,
  HINT_MATCH,
  HINT_OTHER,
  HINT_SECOND,
  HINT_AHEAD,
  HINT_CHANGE,
  HINT_JUMP,
  HINT_LAST,
  HINT_ONE
};

typedef struct {
  Lanes errors;  // running means
  Lanes weights, inputs;
  float base, log_base;    // a running geometric mean
  float scale, log_scale;  // of the logistic distribution that is expected
} Spread;

static void spread_init(Spread *spread) {
  spread->weights = (Lanes){.real = {0.04f, 0.1f, 0.2f, 0.2f, 0.1f, [HINT_ONE] = -0.5f}};
  spread->base = spread->scale = 1;
}

// `hints` holds sizes in the unit of the errors, in the lanes that have names.
INLINE void predict_spread(Spread *spread, const Lanes *hints) {
  Lanes products;
  FOR_PARTS (p) {
    Floats sizes = spread->errors.f[p] + hints->f[p] + (0.25f * spread->base + 0.01f);
    spread->inputs.f[p] = floats_within(rough_log2(sizes) - spread->log_base, 12);
  }
  set_lane(&spread->inputs, HINT_ONE, 1);
  FOR_PARTS (p) products.f[p] = spread->inputs.f[p] * spread->weights.f[p];
  spread->log_scale = within(spread->log_base + lanes_sum(&products), -4, 58);
  spread->scale = exp2_of(spread->log_scale);
}

// `slope` is that of the error's log-likelihood. `share` is how far the error came from the distribution
// and not from an exact repeat, and `youth` falls from 1 to 0.
INLINE void spread_learn(Spread *spread, float error, float slope, float share, float youth) {
  static const Lanes rates = {.real = {1, 1 / 2.f, 1 / 5.f, 1 / 16.f, 1 / 64.f, 1 / 400.f}};
  float step =
      share * within(slope, -1, TUNE(0, 2.5f)) * (TUNE(1, 0.0008f) + TUNE(2, 0.01f) * __builtin_sqrtf(youth));
  error = youth > 0.3f ? error : MIN(error, TUNE(3, 48) * MAX(spread->scale, spread->base));
  FOR_PARTS (p) {
    Ints index = LANE_INDEX.i[p];
    Floats rate = (Floats)choose(index < 2, rates.i[p], (Ints)(rates.f[p] * share));
    rate += floats_if(index < HINT_GUESS, (1 - rate) * youth);

    spread->errors.f[p] += rate * (error + 1e-3f - spread->errors.f[p]);
    spread->weights.f[p] = floats_within(spread->weights.f[p] + spread->inputs.f[p] * step, 4);
  }
  float rate = MAX(share * TUNE(4, 1 / 16.f), youth);
  spread->log_base += rate * (log2_of(error + 0.25f * spread->base + 0.02f) - spread->log_base);
  spread->base = exp2_of(spread->log_base);
}
