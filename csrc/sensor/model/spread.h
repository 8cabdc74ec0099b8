// Predicts how large a channel's next error will be, which is the scale of its distribution.
//
// The logarithm of the scale is a weighted sum of the logarithms of running means: of the errors over the
// last 1, 2, 5, 16, 64 and 400 values, and of the changes over 1 and 4. Hints from the matched frame and the
// other channels are added. The weights follow the gradient of the code length. The sum is slow to work out,
// so it is made one value ahead, and a share of the very last error is added afterwards.
#pragma once

#include "sensor/lane_math.h"

enum { SLOWEST_ERRORS = 5, MEAN_CHANGES, SPREAD_ONE = MEAN_CHANGES + 2 };
enum { HINT_MATCH, HINT_OTHER, HINT_SECOND, HINT_AHEAD, HINT_JUMP, HINTS };

typedef struct {
  Lanes means;  // of errors and changes
  Lanes weights, inputs;
  float hint_weights[HINTS];
  float of_error, of_guess;  // what the last error and the guess add
  float log_base;            // a running geometric mean
  float log_scale;           // for the next value
  float error, share;        // of the last value, which the means do not hold yet
} Spread;

// Which way the weights should move, summed over a frame.
typedef struct {
  Lanes of_weights, of_values;
  float of_error, of_guess;
} SpreadSlopes;

static void spread_init(Spread *spread) {
  spread->weights = (Lanes){.real = {0.04f, 0.1f, 0.2f, 0.2f, 0.1f, [SPREAD_ONE] = -0.6f}};
  spread->of_error = 0.04f;
  spread->of_guess = 0.005f;
  spread->error = spread->share = 1;
}

// Takes in the last value, and predicts for the one after the next. `inverse_age` falls from 1 to 0.
INLINE void advance_spread(Spread *spread, float change, float inverse_age) {
  static const Lanes rates = {.real = {1, 1 / 2.f, 1 / 5.f, 1 / 16.f, 1 / 64.f, 1 / 400.f, 1, 1 / 4.f}};
  float floor = 0.25f * exp2_of(spread->log_base) + 0.24f;
  Lanes products;
  FOR_PARTS (p) {
    Ints index = LANE_INDEX.i[p];
    // An exact repeat says little about the other values.
    Floats rate = (Floats)choose((index < 2) | (index > SLOWEST_ERRORS), rates.i[p],
                                 (Ints)(rates.f[p] * spread->share));
    rate = (Floats)ints_max((Ints)rate, (Ints)floats(inverse_age));
    Floats size =
        (Floats)choose(index <= SLOWEST_ERRORS, (Ints)floats(spread->error), (Ints)floats(magnitude(change)));
    spread->means.f[p] += rate * (size + 1e-3f - spread->means.f[p]);
    Floats input = floats_within(rough_log2(spread->means.f[p] + floor) - spread->log_base, 12);
    spread->inputs.i[p] = choose(index < SPREAD_ONE, (Ints)input, (index == SPREAD_ONE) & (Ints)floats(1));
    products.f[p] = spread->inputs.f[p] * spread->weights.f[p];
  }
  spread->log_scale = spread->log_base + lanes_sum(&products);
  float rate = MAX(spread->share * 0.0156f, inverse_age);
  spread->log_base += rate * (rough_log2(floats(spread->error + floor))[0] - spread->log_base);
}

static void spread_learn(Spread *spread, const SpreadSlopes *slopes, const Lanes *hints, float inverse_age) {
  float rate = 0.0008f + 0.01f * __builtin_sqrtf(inverse_age);
  FOR_PARTS (p)
    spread->weights.f[p] =
        floats_within(spread->weights.f[p] + floats_within(slopes->of_weights.f[p] * rate, 0.03f), 4);
  FOR_EACH (i, HINTS) {
    float step = within(rate * dot(hints[i].real, slopes->of_values.real, LANES), -0.05f, 0.05f);
    spread->hint_weights[i] = within(spread->hint_weights[i] + step, -4, 4);
  }
  spread->of_error = within(spread->of_error * (1 + 8 * rate * slopes->of_error), 0.001f, 0.5f);
  spread->of_guess = within(spread->of_guess * (1 + 8 * rate * slopes->of_guess), 1e-7f, 1);
}
