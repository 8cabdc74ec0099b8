// Moves values, within their error bound, onto a coarse grid where they are cheap to code exactly. The
// decoder knows nothing of this. On a grid finer than the bound needs, a value has several points to choose
// from, and so a frame can stay where the last one was, or copy an earlier one.
//
// Rounding must not shift a channel's total. The sum of its errors so far, the drift, is kept as small as
// chance would leave it: the choice among points steers it back, and a grid that leaves no choice is given up
// if it drifts. Zero stays zero, and values of one sign keep it.
#pragma once

#include "sensor/model/grid.h"
#include "sensor/model/series.h"

// A grid's fineness is in quarters: at 4 a value has one point within its bound, and at 8 two.
enum { COARSEST = 4, FEWEST_TO_COMPARE = 256 };

// How many times the drift that steering aims for is put down to chance.
enum { DRIFT_BY_CHANCE = 4 };

// What steering aims for after `count` values whose mean size is `usual`. Rounding at random leaves a drift
// of about 0.6 * error * sqrt(count). A mean error that is tiny beside both the bound and the values passes
// too.
INLINE double drift_to_aim_for(double error, double usual, double count) {
  return MAX(error * MAX(__builtin_sqrt(count) / 2, 1), count * MIN(error / 200, usual / 2000));
}

// The points that a bound allows lie within `radius` of a value, in the units of the grid.
typedef struct {
  Grid grid;
  double radius, spacing;
} Tolerance;

// The spacing is 0 if exact coding on the `natural` grid does as well.
OUTLINE Tolerance find_tolerance(const Coding *coding, const Grid *natural, double error, double largest,
                                 int fineness) {
  Tolerance tolerance = {0};
  int size = coding->float_size;
  if (size) {
    tolerance.radius = error * 0.9999 - largest * (size == 8 ? 0x1p-51 : size == 4 ? 0x1p-24 : 0x1p-11);
    if (!(tolerance.radius > error / 4 && error < 1e300 && error > 1e-290)) return (Tolerance){0};
    tolerance.spacing = 1.99999 * tolerance.radius * COARSEST / fineness;
    tolerance.grid = (Grid){.kind = GRID_TIGHT, .float_size = size, .step = tolerance.spacing};
  } else {
    int own = natural->is_decimal ? MIN(natural->exponent, 0) : -MOST_EXPONENT;
    int exponent = coding->options.form == FORM_TEXT ? MAX(own, decimal_order(error) - 3) : 0;
    // A difference of decimal fractions comes out a little off in binary, so it must stay below the bound.
    int64_t reach = rounded_down(times_ten_to(exponent ? error * (1 - 1e-9) : MIN(error, 0x1p50), -exponent));
    if (!(largest < 0x1p52) && !exponent) return tolerance;
    tolerance.radius = reach + (exponent == own ? 0.25 : 0);
    tolerance.spacing = MAX((2 * reach + (exponent == own)) * COARSEST / fineness, 1);
    tolerance.grid = plain_grid(exponent, tolerance.spacing, 0);
  }
  bool is_coarse =
      natural->kind != GRID_LOOSE && natural->step > 0.8 * fineness / COARSEST * tolerance.grid.step;
  return is_coarse || !(tolerance.radius > (size ? 0 : 0.5)) ? (Tolerance){0} : tolerance;
}

// The choice of points for one series.
typedef struct {
  uint32_t count;
  const double *values;
  const double *starts;  // where a device's values begin: its last restored value. Elsewhere NaN.
  int64_t *lows, *highs, *indices;
  uint16_t *lags;
  bool is_unbiased;
  double drift, most_drift;  // before these values, and what the choice of points aims to stay within
  double lowest, highest;    // of the finite values and 0
  double *places;            // the values, in steps of the grid
} PointRanges;

static void find_point_ranges(const Coding *coding, const Tolerance *tolerance, PointRanges *ranges) {
  double scale = times_ten_to(1, -tolerance->grid.exponent) / tolerance->spacing;
  double reach = tolerance->radius / tolerance->spacing;
  int64_t nearest = 0, least = coding->options.form == FORM_UNSIGNED ? 0 : INT64_MIN;
  FOR_EACH (i, ranges->count) {
    double place = ranges->values[i] * scale;
    bool fits = size_of(place) < 0x1p52;
    ranges->indices[i] = nearest = fits ? rounded(place) : nearest;
    ranges->lows[i] = fits ? MAX(MIN(-rounded_down(reach - place), nearest), least) : nearest;
    ranges->highs[i] = fits ? MAX(rounded_down(place + reach), nearest) : nearest;
    ranges->places[i] = fits ? place : nearest;
    if (!ranges->is_unbiased || !fits) continue;
    if (!place || ranges->lowest >= 0) ranges->lows[i] = MAX(ranges->lows[i], 0);
    if (!place || ranges->highest <= 0) ranges->highs[i] = MIN(ranges->highs[i], 0);
  }
}

// In steps of the grid.
typedef struct {
  double sum, limit;
} Drift;

INLINE Drift drift_of(const Tolerance *tolerance, const PointRanges *ranges) {
  if (!ranges->is_unbiased) return (Drift){0, 1e15};
  return (Drift){ranges->drift / tolerance->grid.step, ranges->most_drift / tolerance->grid.step};
}

INLINE bool drifts_off(Drift drift, double error) {
  return size_of(drift.sum + error) > drift.limit && drift.sum * error > 0;
}

// The point that can be held longest from `start` on, and of those the nearest to `held`.
static int64_t longest_point(const PointRanges *ranges, uint32_t start, Drift drift, int64_t held) {
  int64_t base = ranges->lows[start], low = base, high = ranges->highs[start];
  double ideal = -drift.sum;  // what the points should add up to, counted from `base`
  for (uint32_t i = start; i < ranges->count; i++) {
    ideal += ranges->places[i] - base;
    double count = i - start + 1;
    int64_t next_low = MAX(MAX(low, ranges->lows[i]), base - rounded_down((drift.limit - ideal) / count));
    int64_t next_high = MIN(MIN(high, ranges->highs[i]), base + rounded_down((drift.limit + ideal) / count));
    if (next_low > next_high || (i > start && is_finite(ranges->starts[i])))
      return MAX(low, MIN(i > start ? held : base + rounded(ideal), high));
    low = next_low, high = next_high;
  }
  int64_t last = ranges->is_unbiased ? base + rounded(ideal / (ranges->count - start))
                                     : ranges->indices[ranges->count - 1];
  return MAX(low, MIN(last, high));
}

// Keeps each point as long as possible.
static void hold_points(const Tolerance *tolerance, PointRanges *ranges) {
  Drift drift = drift_of(tolerance, ranges);
  int64_t held = 0;
  FOR_EACH (i, ranges->count) {
    if (is_finite(ranges->starts[i])) held = rounded(ranges->starts[i] / tolerance->grid.step);
    if (held < ranges->lows[i] || held > ranges->highs[i] || drifts_off(drift, held - ranges->places[i]))
      held = longest_point(ranges, i, drift, held);
    ranges->indices[i] = held;
    drift.sum += held - ranges->places[i];
  }
}

INLINE double error_sum(const PointRanges *ranges, uint32_t start, uint32_t end) {
  double sum = 0;
  for (uint32_t i = start; i < end; i++) sum += ranges->indices[i] - ranges->places[i];
  return sum;
}

INLINE bool copy_fits(const PointRanges *ranges, uint32_t start, uint32_t lag) {
  for (uint32_t i = start; i < start + FRAME; i++)
    if ((uint64_t)(ranges->indices[i - lag] - ranges->lows[i]) >
        (uint64_t)(ranges->highs[i] - ranges->lows[i]))
      return false;
  return true;
}

// A new lag is worth having only if it may hold for the next frame too.
static void copy_frames(PointRanges *ranges, Drift drift, uint32_t history) {
  uint32_t lag = 0, backoff = 0, wait = 0;
  for (uint32_t start = FRAME; start + FRAME <= ranges->count; start += FRAME) {
    // Copies repeat their errors too. A frame that is moved by one point, and then copied, turns the drift
    // back.
    double error = error_sum(ranges, start - FRAME, start);
    bool must_turn = drifts_off(drift, error);
    drift.sum += error;
    for (uint32_t i = start; must_turn && i < start + FRAME; i++)
      ranges->indices[i] =
          MAX(ranges->lows[i], MIN(ranges->indices[i] + (error < 0 ? 1 : -1), ranges->highs[i]));
    if (must_turn) continue;
    if (!lag || !copy_fits(ranges, start, lag)) {
      lag = 0;
      if (wait-- || start + 2 * FRAME > ranges->count) continue;
      for (uint32_t tried = MIN(start, history); tried >= 2 * FRAME && !lag; tried--)
        if (copy_fits(ranges, start, tried) && copy_fits(ranges, start + FRAME, tried)) lag = tried;
      backoff = lag ? 0 : MIN(backoff + 1, 256);
      wait = backoff / 8;
      if (!lag) continue;
    }
    memcpy(ranges->indices + start, ranges->indices + start - lag, FRAME * sizeof *ranges->indices);
    ranges->lags[start / FRAME] = lag;
  }
}

// The entropy of the changes in a small context, in bits.
static float estimate_bits(const int64_t *indices, const uint16_t *lags, uint32_t count) {
  enum { REACH = 8, CLASSES = 2 * REACH + 1, STATES = 12 };
  uint32_t counts[STATES][CLASSES] = {0}, quiet = 0;
  float bits = 0;
  bool rose = false;
  for (uint32_t i = 1; i < count; i++) {
    uint32_t lag = lags ? lags[i / FRAME] : 0;
    if (lag && lag == lags[i / FRAME - 1]) continue;
    if (lag && i % FRAME == 0) bits += 14;
    int64_t change = indices[i] - indices[i - 1];
    if (absolute(change) >= REACH) bits += 1 + log2_of(absolute(change) / (float)REACH);
    counts[2 * MIN(bit_length(quiet), 5) + rose][REACH + MAX(MIN(change, REACH), -REACH)]++;
    quiet = change ? 0 : quiet + 1;
    rose = change ? change > 0 : rose;
  }
  FOR_EACH (state, STATES) {
    float total = 0;
    FOR_EACH (i, CLASSES) total += counts[state][i];
    FOR_EACH (i, CLASSES)
      bits += counts[state][i] ? counts[state][i] * log2_of(total / counts[state][i]) + 3 : 0;
  }
  return bits;
}

// A way to use the bound.
typedef struct {
  uint8_t fineness;
  bool copies;
} Strategy;

// Fills the indices and lags. The spacing is 0 if the strategy is of no use, or lets the channel drift.
OUTLINE Tolerance follow_strategy(const Coding *coding, const Grid *natural, double error, Strategy strategy,
                                  PointRanges *ranges) {
  Tolerance tolerance =
      find_tolerance(coding, natural, error, MAX(ranges->highest, -ranges->lowest), strategy.fineness);
  if (!tolerance.spacing) return tolerance;
  find_point_ranges(coding, &tolerance, ranges);
  memset(ranges->lags, 0, (ranges->count / FRAME + 1) * sizeof *ranges->lags);
  Drift drift = drift_of(&tolerance, ranges);
  if (strategy.copies) {
    copy_frames(ranges, drift, coding->options.history);
  } else if (strategy.fineness > COARSEST) {
    hold_points(&tolerance, ranges);
  }
  double after = size_of(drift.sum + error_sum(ranges, 0, ranges->count));
  return after > MAX(DRIFT_BY_CHANCE * drift.limit, size_of(drift.sum)) ? (Tolerance){0} : tolerance;
}

// `strategy` is the last one, and is updated.
static Tolerance choose_points(Coding *coding, const Grid *natural, double error, Strategy *strategy,
                               PointRanges *ranges) {
  // From STEERABLE on, there is a point on each side of every value. The last is for a steady sensor's mean.
  enum { STEERABLE = 2, STRATEGIES = 5 };
  static const Strategy strategies[STRATEGIES] = {
      {COARSEST, false}, {6, false}, {8, false}, {12, true}, {64, false}};
  const SensorOptions *options = &coding->options;
  bool matches = options->history && !options->spectral, is_long = ranges->count >= FEWEST_TO_COMPARE;
  if (!find_tolerance(coding, natural, error, MAX(ranges->highest, -ranges->lowest), COARSEST).spacing)
    return (Tolerance){0};
  ranges->lows = TAKE(&coding->scratch, int64_t, ranges->count);
  ranges->highs = TAKE(&coding->scratch, int64_t, ranges->count);
  ranges->places = TAKE(&coding->scratch, double, ranges->count);
  if (!strategy->fineness || (is_long && !matches)) *strategy = strategies[matches];
  Strategy last = *strategy;
  float least = __builtin_inff();
  FOR_EACH (i, matches && is_long ? STRATEGIES - !ranges->is_unbiased : 0) {
    if (!follow_strategy(coding, natural, error, strategies[i], ranges).spacing) continue;
    // The signal model gains most on the nearest points, which keep the signal's shape, and dislikes a
    // change.
    float bits = estimate_bits(ranges->indices, ranges->lags, ranges->count) * (i ? 1.2f : 1) *
                 (strategies[i].fineness == last.fineness ? 0.95f : 1);
    if (bits < least) least = bits, *strategy = strategies[i];
  }
  Tolerance tolerance = follow_strategy(coding, natural, error, *strategy, ranges);
  while (!tolerance.spacing && ranges->is_unbiased && strategy->fineness < strategies[STEERABLE].fineness) {
    *strategy = strategies[strategy->fineness > COARSEST ? STEERABLE : 1];
    tolerance = follow_strategy(coding, natural, error, *strategy, ranges);
  }
  return tolerance;
}

// Gives each number its point's value, if the two are sure to be within the bound however they are parsed.
// Returns whether all were.
static bool settle_numbers(const Grid *grid, int float_size, double error, const PointRanges *ranges,
                           Number *numbers) {
  bool all = true;
  FOR_EACH (i, ranges->count) {
    Number number = number_on(grid, float_size, ranges->indices[i], grid_point(grid, ranges->indices[i]));
    double value = ranges->values[i], restored = number_value(number, float_size);
    bool is_exact = float_size || (!numbers[i].exponent && number.exponent >= 0 && size_of(value) < 0x1p52);
    double parse_error =
        is_exact ? 0
                 : (size_of(value) + error) *
                       (absolute(numbers[i].exponent) + absolute(number.exponent) > 40 ? 0x1p-46 : 0x1p-50);
    bool fits = !numbers[i].fixed && size_of(restored - value) + parse_error <= error;
    if (fits) numbers[i] = number;
    all &= fits || same_number(numbers[i], number);
  }
  return all;
}
