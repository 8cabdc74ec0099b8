// A title, a total or an error code can put one number far from the rest of its column. That would hide the
// column's grid, and upset the models for long. So it is left out of the search for a grid, and it takes its
// neighbour's index, which leaves its value to be sent as a detail.
#pragma once

#include "sensor/numbers.h"

// An outlier lies beyond the usual values by so many times their range. The search for a grid can spare more.
enum { OUTLIER_RANGES = 96, GRID_OUTLIER_RANGES = 8 };
enum { OUTLIER_RARITY = 256, FEWEST_FOR_OUTLIERS = 64 };  // in values

typedef struct {
  double low, high;
} Interval;

// Where all but the outliers lie, going by a sorted sample.
INLINE Interval usual_interval(const double *sorted, int count, int ranges) {
  int trimmed = MAX(count / 16, count > 4);
  double low = sorted[trimmed], high = sorted[count - 1 - trimmed];
  double reach = high > low ? ranges * (high - low) : __builtin_inf();
  return (Interval){low - reach, high + reach};
}

INLINE bool is_outside(Interval interval, double value) {
  return (value < interval.low) | (value > interval.high);
}

// Gives each outlier the index before it, or the first usual one. Returns whether there were any.
static bool replace_outliers(Interval usual, int64_t *indices, uint32_t count) {
  int64_t low = rounded(MAX(usual.low, -4e18)), high = rounded(MIN(usual.high, 4e18));
  uint32_t outliers = 0, first = 0;
  FOR_EACH (i, count) outliers += (indices[i] < low) | (indices[i] > high);
  if (!outliers || outliers > 4 + count / OUTLIER_RARITY) return false;
  while (indices[first] < low || indices[first] > high) first++;
  FOR_EACH (i, count)
    if (indices[i] < low || indices[i] > high) indices[i] = indices[MAX(i - 1, (int)first)];
  return true;
}
