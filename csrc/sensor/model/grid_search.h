// Finds the grid that a channel's values came from. From a sample of 512 values it proposes grids: the
// decimal unit and its multiples, a step that divides the gaps between the sorted values, and one that
// divides the changes. It codes the sample on each, and takes the cheapest.
#pragma once

#include "details.h"
#include "outliers.h"
#include "sensor/lane_math.h"

enum { SAMPLE_SIZE = 512, SAMPLE_STRETCH = 32, MOST_PROPOSALS = 24 };

// Stretches of values from all over a block, with no value twice in a row.
typedef struct {
  int count;
  Number numbers[SAMPLE_SIZE];
  double values[SAMPLE_SIZE], sorted[SAMPLE_SIZE];
  int distinct;  // of `sorted`
} Sample;

// Quicksort, with no branch on a value.
OUTLINE void sort_with(double *values, int count, double *spare) {
  if (count <= 32) {
    // A value's place is the count of smaller ones. Its equals fill the gap after it.
    FOR_EACH (i, count) spare[i] = -__builtin_inf();
    FOR_EACH (i, count) {
      int64_t place = 0;
      FOR_EACH (j, count) place += values[j] < values[i];
      spare[place] = values[i];
    }
    FOR_EACH (i, count) values[i] = i ? MAX(values[i - 1], spare[i]) : spare[0];
    return;
  }
  double pivot = values[count / 2];
  int lows = 0, highs = 0;
  FOR_EACH (i, count) {
    double value = values[lows] = spare[highs] = values[i];
    lows += value<pivot, highs += value> pivot;
  }
  for (int i = lows; i < count - highs; i++) values[i] = pivot;
  memcpy(values + count - highs, spare, highs * sizeof *values);
  sort_with(values, lows, spare);
  sort_with(values + count - highs, highs, spare);
}

INLINE void sort_doubles(double *values, int count) {
  double spare[SAMPLE_SIZE];
  sort_with(values, count, spare);
}

OUTLINE void add_to_sample(Sample *sample, int float_size, const Number *numbers, uint32_t count) {
  int stretches = (SAMPLE_SIZE - sample->count) / SAMPLE_STRETCH;
  uint32_t at = 0;
  FOR_EACH (stretch, stretches) {
    at = MAX(at, (uint64_t)count * stretch / stretches);
    for (int full = sample->count + SAMPLE_STRETCH; at < count && sample->count < full; at++) {
      if (sample->count && same_number(numbers[at], sample->numbers[sample->count - 1])) continue;
      sample->numbers[sample->count] = numbers[at];
      sample->count += is_finite(sample->values[sample->count] = number_value(numbers[at], float_size));
    }
  }
}

static void sort_sample(Sample *sample) {
  sort_doubles(memcpy(sample->sorted, sample->values, sample->count * sizeof(double)), sample->count);
  sample->distinct = 0;
  FOR_EACH (i, sample->count)
    if (!i || sample->sorted[i] != sample->sorted[i - 1])
      sample->sorted[sample->distinct++] = sample->sorted[i];
}

INLINE bool minds_outliers(const Coding *coding, uint32_t count) {
  return sets_outliers_aside(&coding->options) &&
         (coding->options.form == FORM_TEXT || coding->options.realign) && count >= FEWEST_FOR_OUTLIERS;
}

// The sample is sorted, before and after.
static void drop_outliers(Sample *sample) {
  Interval usual = usual_interval(sample->sorted, sample->distinct, GRID_OUTLIER_RANGES);
  int kept = 0;
  FOR_EACH (i, sample->count) {
    sample->numbers[kept] = sample->numbers[i], sample->values[kept] = sample->values[i];
    kept += !is_outside(usual, sample->values[i]);
  }
  if (kept == sample->count) return;
  sample->count = kept;
  sort_sample(sample);
}

static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }

// The coarsest plain grid that holds all these counts of a unit. A few values prove no multiple.
OUTLINE Grid grid_of_counts(const int64_t *counts, uint32_t count, int exponent) {
  uint64_t multiple = 0;
  uint32_t changes = 0;
  for (uint32_t i = 1; i < count && multiple != 1; i++) {
    if (counts[i] == counts[i - 1]) continue;
    changes++;
    multiple = common_divisor(absolute(counts[i] - counts[i - 1]), multiple);
  }
  if (changes < 12 || multiple > 1ull << 62) multiple = 1;
  return plain_grid(exponent, multiple,
                    counts && count ? (counts[0] % (int64_t)multiple + multiple) % multiple : 0);
}

// The short decimal that a float was made from, if there is one.
static bool short_decimal(double x, int float_size, Number *number) {
  int order = x ? decimal_order(x) : 0, digits = float_size == 8 ? 14 : float_size == 4 ? 6 : 3;
  int64_t count = rounded(times_ten_to(x, digits - order));
  *number = without_zeros(decimal(count, order - digits));
  double back = ordinal_value(ordinal_of(times_ten_to(count, order - digits), float_size), float_size);
  return size_of(back - x) <= size_of(x) * 0x1p-50 && number->digits < TENS[digits - (digits > 6)];
}

typedef struct {
  const Sample *sample;
  int count;
  Grid grids[MOST_PROPOSALS];
} Proposals;

OUTLINE void propose(Proposals *proposals, Grid grid) {
  if (proposals->count < MOST_PROPOSALS && grid.step > 1e-300 && grid.step < 1e300 && is_finite(grid.offset))
    proposals->grids[proposals->count++] = grid;
}

// Fits a step to distances in rising order, each taken to be a whole number of steps. Returns how far
// from that they are on average, in steps, which is a quarter by chance.
static double fit_step(const double *distances, int count, double *step) {
  double products = 0, squares = 0, misfit = 0;
  int used = 0;
  FOR_EACH (i, count) {
    double steps = distances[i] / *step, whole = rounded(steps), off = size_of(steps - whole);
    if (!whole) continue;
    misfit += off;
    if (++used >= 12 && misfit > 0.18 * used) return 1;
    if (off > 0.2) continue;
    products += whole * distances[i];
    squares += whole * whole;
    *step = products / squares;
  }
  return used < 6 ? 1 : (misfit + 0.25) / used;
}

// The largest step that fits, or 0. The shortest distance may be several steps, or noise.
OUTLINE double find_step(double *distances, int count, double least) {
  sort_doubles(distances, count);
  double best = 0;
  static const int percents[] = {0, 4, 15};
  FOR_EACH (seed, count < 6 ? 0 : 3)
    for (int parts = 1; parts <= 12; parts++) {
      double step = distances[count * percents[seed] / 100] / parts;
      if (!(step > least && step > 1.3 * best)) break;
      if (fit_step(distances, count, &step) < 0.07) best = step;
    }
  return best;
}

// Least squares over all the values, which pins the step down far better than their distances do.
static void fit_grid(const Sample *sample, Grid *grid) {
  double origin = sample->sorted[sample->distinct / 2], count = 0, x = 0, y = 0, xx = 0, xy = 0, shift = 0;
  FOR_EACH (i, sample->distinct) {
    double distance = sample->sorted[sample->distinct / 2 + unzigzag(i)] - origin;
    double steps = (distance - shift) / grid->step, whole = rounded(steps);
    if (!(size_of(steps - whole) < 0.2)) continue;
    count++, x += whole, y += distance, xx += whole * whole, xy += whole * distance;
    if (count < 5 || !(count * xx > x * x)) continue;
    grid->step = (count * xy - x * y) / (count * xx - x * x);
    shift = (y - grid->step * x) / count;
  }
  origin += shift;
  grid->offset = origin - rounded(origin / grid->step) * grid->step;
}

// Of the steps through zero that single values give, the one that gives the most values to the bit.
static void polish_step(const Sample *sample, int float_size, Grid *grid) {
  Grid trial = *grid;
  int most = 0;
  trial.offset = 0;
  FOR_EACH (attempt, 9) {
    double value = sample->values[attempt % sample->count], whole = rounded(value / grid->step);
    trial.step = attempt < 8 && whole ? value / whole : grid->step;
    int hits = 0;
    FOR_EACH (i, MIN(sample->count, 64)) {
      int64_t index = rounded(sample->values[i] / trial.step);
      hits +=
          same_number(number_on(&trial, float_size, index, grid_point(&trial, index)), sample->numbers[i]);
    }
    if (hits > most) most = hits, *grid = trial;
  }
}

// The largest power of two that all values are multiples of, but for rounding to `unit`. Fixed-point samples
// are, and so are differences of large floats, such as times.
static double binary_step(const Sample *sample, double unit) {
  double step = double_of(bits_of(8 * unit) >> 52 << 52), best = 0;
  for (; sample->distinct >= 16 && step < sample->sorted[sample->distinct - 1] - sample->sorted[0];
       step *= 2) {
    FOR_EACH (i, sample->distinct)
      if (!(size_of(sample->sorted[i] - rounded(sample->sorted[i] / step) * step) <= 0.6 * unit)) return best;
    best = step;
  }
  return best;
}

// `shape` says how points are rounded, and `unit` is the coarsest that this gives in the sample.
OUTLINE void propose_steps(Proposals *proposals, int float_size, Grid shape, double unit, bool loose) {
  const Sample *sample = proposals->sample;
  double distances[SAMPLE_SIZE];
  FOR_EACH (i, sample->distinct - 1) distances[i] = sample->sorted[i + 1] - sample->sorted[i];
  shape.kind = GRID_TIGHT;
  shape.step = binary_step(sample, unit);
  propose(proposals, shape);
  double tight_step = shape.step = find_step(distances, sample->distinct - 1, 2.5 * unit);
  double small_gap = sample->distinct > 1 ? distances[sample->distinct / 16] : 0;
  if (tight_step) {
    Grid tight = shape;
    fit_grid(sample, &tight);
    propose(proposals, tight);
    if (size_of(tight.offset) < 0.05 * tight.step)
      polish_step(sample, float_size, &tight), propose(proposals, tight);
  }
  FOR_EACH (i, sample->count - 1) distances[i] = size_of(sample->values[i + 1] - sample->values[i]);
  shape.kind = GRID_DRIFTING;
  shape.step = find_step(distances, sample->count - 1, MAX(8 * unit, 1.5 * tight_step));
  propose(proposals, shape);
  if (!loose) return;

  // Values that come back get a point each, and so a place in the cache.
  bool recurring = sample->distinct < sample->count - sample->count / 32;
  double usual = sample->count > 1 ? distances[sample->count / 2 - 1] : size_of(sample->values[0]);
  FOR_EACH (attempt, 1 + recurring) {
    double step = MAX(unit, attempt ? small_gap / 16 : usual * 0x1p-19);
    shape.kind = GRID_LOOSE;
    shape.step = shape.is_decimal ? times_ten_to(1, decimal_order(step * 1.001) - 1)
                                  : double_of(bits_of(step) >> 52 << 52);
    propose(proposals, shape);
  }
}

// For values that are these decimals, or the floats made from them.
OUTLINE void propose_decimal(Proposals *proposals, int float_size, const Number *decimals, int count,
                             Grid shape) {
  int exponents[SAMPLE_SIZE], finest = MOST_EXPONENT, order = -MOST_EXPONENT, digits = 1, used = 0;
  FOR_EACH (i, count) {
    if (!decimals[i].digits) continue;
    exponents[used++] = decimals[i].exponent;
    finest = MIN(finest, decimals[i].exponent);
    digits = MAX(digits, count_digits(decimals[i].digits));
    order = MAX(order, count_digits(decimals[i].digits) + decimals[i].exponent);
  }
  if (count < 12) finest = MIN(finest, 0);
  if (!used) finest = order = 0;
  // A few finer values cost less as strays than a finer grid does.
  int common = finest;
  for (int finer = 0; finer <= used / 16 && used >= 16; common += finer <= used / 16)
    FOR_EACH (i, used) finer += exponents[i] == common;
  FOR_EACH (attempt, 1 + (common > finest)) {
    int64_t counts[SAMPLE_SIZE];
    int exponent = attempt ? common : finest, whole = 0;
    FOR_EACH (i, count) whole += count_units(decimals[i], exponent, &counts[whole]);
    Grid plain = grid_of_counts(counts, whole, exponent);
    plain.float_size = shape.float_size, plain.printed = shape.printed;
    propose(proposals, plain);
  }
  shape.is_decimal = true;
  shape.exponent = finest;
  shape.digits = MIN(digits, GRID_DIGITS);
  int coarsest = MAX(finest, order - shape.digits);
  if (count >= 4)
    propose_steps(proposals, float_size, shape, times_ten_to(1, coarsest), coarsest > finest || digits > 9);
}

OUTLINE void propose_binary(Proposals *proposals, int float_size, int printed_digits) {
  const Sample *sample = proposals->sample;
  Number decimals[SAMPLE_SIZE];
  int size = float_size ? float_size : 8, singles = 0;
  FOR_EACH (i, sample->count)
    singles += size_of((float)sample->values[i] - sample->values[i]) <= size_of(sample->values[i]) * 0x1p-50;
  if (size == 8 && singles >= sample->count - sample->count / 16) size = 4;
  Grid shape = {.float_size = size, .printed = printed_digits};
  int count = 0;
  FOR_EACH (i, sample->count) count += short_decimal(sample->values[i], size, &decimals[count]);
  if (count >= sample->count - sample->count / 8)
    propose_decimal(proposals, float_size, decimals, count, shape);
  double largest = MAX(MAX(-sample->sorted[0], sample->sorted[sample->distinct - 1]), 1e-280);
  propose_steps(proposals, float_size, shape,
                largest * (size == 8   ? 0x1p-52
                           : size == 4 ? 0x1p-23
                                       : 0x1p-10),
                true);
}

typedef struct {
  Grid grid;
  float bits;  // for each value
  bool wants_cache;
} GridScore;

// Codes the sample's details for real. An index is taken to cost the logarithm of its change.
static GridScore score_grid(Coding *coding, const Sample *sample, Grid grid) {
  enum { TRIAL_NODES = 32, TRIAL_CACHE = 1024 };
  Scratch *scratch = &coding->scratch;
  ScratchTop top = scratch->top;
  Buffer *output = &coding->trial;
  int64_t indices[SAMPLE_SIZE];
  Details details = {0};
  float bits = grid.kind == GRID_PLAIN ? 0 : 32;
  bool pure = find_indices(&grid, details, coding->float_size, sample->numbers, sample->count, indices);
  float index_bits = 0;
  FOR_EACH (i, sample->count - 1) index_bits += log2_of(absolute(indices[i + 1] - indices[i]) + 0.5f);
  // See palette.h.
  bool may_be_listed = coding->options.refit && sample->count >= MAX(16 * sample->distinct, SAMPLE_SIZE / 2);
  bits += may_be_listed ? MIN(index_bits, sample->count * (log2_of(sample->distinct) - 1)) : index_bits;
  if (!pure) {
    output->size = 0;
    Coder coder = coder_open((Stream){.pool = &scratch->pool, .output = output});
    Coding *trial = TAKE_ZEROS(scratch, Coding, 1);
    trial->float_size = coding->float_size;
    trial->coder = &coder;
    trial->nodes = (NodeTable){TAKE_ZEROS(scratch, Node, TRIAL_NODES), TRIAL_NODES - 1};
    details = (Details){TAKE_ZEROS(scratch, Number, TRIAL_CACHE), .cache_mask = TRIAL_CACHE - 1};
    Number *numbers = memcpy(TAKE(scratch, Number, SAMPLE_SIZE), sample->numbers, sizeof sample->numbers);
    code_details(trial, grid, &details, 0, indices, numbers, sample->count);
    coder_close(&coder);
    bits += 8 * output->size;
  }
  scratch->top = top;
  bool recurs = sample->distinct < sample->count - sample->count / 100 && grid.kind != GRID_DRIFTING;
  return (GridScore){grid, bits / sample->count,
                     !pure && recurs && 32 * output->size > (size_t)sample->count};
}

// `current` has no step if there is none.
static GridScore find_grid(Coding *coding, Sample *sample, Grid current) {
  int float_size = coding->float_size;
  Grid fallback = plain_grid(0, 1, 0);
  fallback.float_size = float_size;
  if (!sample->count) return (GridScore){.grid = current.step ? current : fallback};
  sort_sample(sample);
  if (minds_outliers(coding, sample->count)) drop_outliers(sample);
  Proposals proposals = {.sample = sample};
  propose(&proposals, current);
  int lengths[MOST_DIGITS + 2] = {0};
  if (!float_size) {
    Number decimals[SAMPLE_SIZE] = {0};
    FOR_EACH (i, sample->count)
      lengths[count_digits((decimals[i] = without_zeros(sample->numbers[i])).digits)]++;
    propose_decimal(&proposals, 0, decimals, sample->count, (Grid){0});
  }
  if (float_size || lengths[16] || lengths[17]) propose_binary(&proposals, float_size, 0);
  if (lengths[19] || 2 * lengths[17] > sample->count) propose_binary(&proposals, 0, lengths[19] ? 19 : 17);
  if (!proposals.count) propose(&proposals, fallback);

  GridScore best = {0};
  FOR_EACH (i, proposals.count) {
    if (i && same_grid(&proposals.grids[i], &proposals.grids[0])) continue;
    GridScore next = score_grid(coding, sample, proposals.grids[i]);
    if (!i && current.step && sample->count > 64) next.bits -= 0.15f;  // a change upsets the models
    if (!i || next.bits < best.bits) best = next;
  }
  return best;
}
