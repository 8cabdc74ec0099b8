// Moves values, within their error bound, onto a coarse grid where they are cheap to code exactly. The
// decoder knows nothing of this. On a grid finer than the bound needs, a value has several points to choose
// from, and so a frame can stay where the last one was, or copy an earlier one.
#pragma once

#include "grid.h"
#include "series.h"

// A grid's fineness is in quarters: at 4 a value has one point within its bound, and at 8 two.
enum { COARSEST = 4, FEWEST_TO_COMPARE = 256 };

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
} Latitude;

static void find_latitude(const Coding *coding, const Tolerance *tolerance, Latitude *latitude) {
  double scale = times_ten_to(1, -tolerance->grid.exponent) / tolerance->spacing;
  double reach = tolerance->radius / tolerance->spacing;
  int64_t nearest = 0, least = coding->options.form == FORM_UNSIGNED ? 0 : INT64_MIN;
  FOR_EACH (i, latitude->count) {
    double place = latitude->values[i] * scale;
    bool fits = size_of(place) < 0x1p52;
    latitude->indices[i] = nearest = fits ? rounded(place) : nearest;
    latitude->lows[i] = fits ? MAX(MIN(-rounded_down(reach - place), nearest), least) : nearest;
    latitude->highs[i] = fits ? MAX(rounded_down(place + reach), nearest) : nearest;
  }
}

// Keeps each point as long as possible.
static void hold_points(const Tolerance *tolerance, Latitude *latitude) {
  const int64_t *lows = latitude->lows, *highs = latitude->highs;
  int64_t held = 0;
  FOR_EACH (i, latitude->count) {
    if (is_finite(latitude->starts[i])) held = rounded(latitude->starts[i] / tolerance->grid.step);
    if (held < lows[i] || held > highs[i]) {
      int64_t low = lows[i], high = highs[i];
      uint32_t next = i + 1;
      for (; next < latitude->count && !is_finite(latitude->starts[next]) && lows[next] <= high &&
             highs[next] >= low;
           next++)
        low = MAX(low, lows[next]), high = MIN(high, highs[next]);
      held = MAX(low, MIN(next < latitude->count ? held : latitude->indices[next - 1], high));
    }
    latitude->indices[i] = held;
  }
}

INLINE bool copy_fits(const Latitude *latitude, uint32_t start, uint32_t lag) {
  for (uint32_t i = start; i < start + FRAME; i++)
    if ((uint64_t)(latitude->indices[i - lag] - latitude->lows[i]) >
        (uint64_t)(latitude->highs[i] - latitude->lows[i]))
      return false;
  return true;
}

// A new lag is worth having only if it may hold for the next frame too.
static void copy_frames(Latitude *latitude, uint32_t history) {
  uint32_t lag = 0, patience = 0, wait = 0;
  for (uint32_t start = FRAME; start + FRAME <= latitude->count; start += FRAME) {
    if (!lag || !copy_fits(latitude, start, lag)) {
      lag = 0;
      if (wait-- || start + 2 * FRAME > latitude->count) continue;
      for (uint32_t tried = MIN(start, history); tried >= 2 * FRAME && !lag; tried--)
        if (copy_fits(latitude, start, tried) && copy_fits(latitude, start + FRAME, tried)) lag = tried;
      patience = lag ? 0 : MIN(patience + 1, 256);
      wait = patience / 8;
      if (!lag) continue;
    }
    memcpy(latitude->indices + start, latitude->indices + start - lag, FRAME * sizeof *latitude->indices);
    latitude->lags[start / FRAME] = lag;
  }
}

// The entropy of the changes in a small context, in bits.
static float estimate_bits(const Latitude *latitude) {
  enum { REACH = 8, CLASSES = 2 * REACH + 1, STATES = 12 };
  uint32_t counts[STATES][CLASSES] = {0}, quiet = 0;
  float bits = 0;
  bool rose = false;
  for (uint32_t i = 1; i < latitude->count; i++) {
    uint32_t lag = latitude->lags[i / FRAME];
    if (lag && lag == latitude->lags[i / FRAME - 1]) continue;
    if (lag && i % FRAME == 0) bits += 14;
    int64_t change = latitude->indices[i] - latitude->indices[i - 1];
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
} Tactic;

OUTLINE void follow_tactic(const Coding *coding, const Tolerance *tolerance, Tactic tactic,
                           Latitude *latitude) {
  find_latitude(coding, tolerance, latitude);
  memset(latitude->lags, 0, (latitude->count / FRAME + 1) * sizeof *latitude->lags);
  if (tactic.copies) {
    copy_frames(latitude, coding->options.history);
  } else if (tactic.fineness > COARSEST) {
    hold_points(tolerance, latitude);
  }
}

// Fills the latitude's indices and lags. `tactic` is the last one, and is updated.
static Tolerance choose_points(Coding *coding, const Grid *natural, double error, Tactic *tactic,
                               Latitude *latitude) {
  static const Tactic tactics[] = {{COARSEST, false}, {6, false}, {8, false}, {12, true}};
  const SensorOptions *options = &coding->options;
  bool matches = options->history && !options->spectral;
  double largest = 0;
  FOR_EACH (i, latitude->count)
    largest = is_finite(latitude->values[i]) ? MAX(largest, size_of(latitude->values[i])) : largest;
  if (!find_tolerance(coding, natural, error, largest, COARSEST).spacing) return (Tolerance){0};
  latitude->lows = TAKE(&coding->scratch, int64_t, latitude->count);
  latitude->highs = TAKE(&coding->scratch, int64_t, latitude->count);
  if (!tactic->fineness) *tactic = tactics[matches];
  Tactic last = *tactic;
  float least = 0;
  FOR_EACH (i, matches && latitude->count >= FEWEST_TO_COMPARE ? sizeof tactics / sizeof *tactics : 0) {
    Tolerance tolerance = find_tolerance(coding, natural, error, largest, tactics[i].fineness);
    if (!tolerance.spacing) continue;
    follow_tactic(coding, &tolerance, tactics[i], latitude);
    // The signal model gains most on the nearest points, which keep the signal's shape, and dislikes a
    // change.
    float bits =
        estimate_bits(latitude) * (i ? 1.2f : 1) * (tactics[i].fineness == last.fineness ? 0.95f : 1);

    if (!i || bits < least) least = bits, *tactic = tactics[i];
  }
  Tolerance tolerance = find_tolerance(coding, natural, error, largest, tactic->fineness);
  if (tolerance.spacing) follow_tactic(coding, &tolerance, *tactic, latitude);
  return tolerance;
}

// Gives each number its point's value, if the two are sure to be within the bound however they are parsed.
// Returns whether all were.
static bool settle_numbers(const Grid *grid, int float_size, double error, const Latitude *latitude,
                           Number *numbers) {
  bool all = true;
  FOR_EACH (i, latitude->count) {
    Number number = number_on(grid, float_size, latitude->indices[i], grid_point(grid, latitude->indices[i]));
    double value = latitude->values[i], restored = number_value(number, float_size);
    bool is_exact = float_size || (!numbers[i].exponent && number.exponent >= 0 && size_of(value) < 0x1p52);
    double doubt =
        is_exact ? 0
                 : (size_of(value) + error) *
                       (absolute(numbers[i].exponent) + absolute(number.exponent) > 40 ? 0x1p-46 : 0x1p-50);
    bool fits = !numbers[i].fixed && size_of(restored - value) + doubt <= error;
    if (fits) numbers[i] = number;
    all &= fits || same_number(numbers[i], number);
  }
  return all;
}
