// Mostly a grid point stands for the same value all through a block. Then only its first needs a detail.
#pragma once

#include "details.h"

enum { FEWEST_FOR_DISTINCT = 256 };

// A block's points, in the order of first appearance.
typedef struct {
  uint32_t count;
  int64_t *indices;
  Number *numbers;
  uint32_t *places;  // of each value among them
} Distinct;

// Returns false if the points lie too far apart, or if one has two of the `numbers`, which a decoder lacks.
static bool find_distinct(Scratch *scratch, const int64_t *indices, const Number *numbers, uint32_t count,
                          Distinct *result) {
  int64_t lowest = indices[0], highest = lowest;
  FOR_EACH (i, count) lowest = MIN(lowest, indices[i]), highest = MAX(highest, indices[i]);
  if ((uint64_t)(highest - lowest) > 8 * count) return false;
  uint32_t *known = TAKE_ZEROS(scratch, uint32_t, highest - lowest + 1);
  Distinct distinct = {.indices = TAKE(scratch, int64_t, count + 1)};
  distinct.numbers = TAKE(scratch, Number, count);
  distinct.places = TAKE(scratch, uint32_t, count);
  FOR_EACH (i, count) {
    uint32_t *place = &known[indices[i] - lowest], is_new = !*place;
    distinct.indices[distinct.count] = indices[i];
    distinct.count += is_new;
    distinct.places[i] = (*place |= distinct.count & -is_new) - 1;
  }
  for (uint32_t i = numbers ? count : 0; i--;) distinct.numbers[distinct.places[i]] = numbers[i];
  FOR_EACH (i, numbers ? count : 0)
    if (!same_number(distinct.numbers[distinct.places[i]], numbers[i])) return false;
  *result = distinct;
  return true;
}

// As `code_details`.
static uint32_t code_distinct_details(Coding *coding, Grid grid, Details *details, uint32_t context,
                                      const int64_t *indices, Number *numbers, uint32_t count) {
  Scratch *scratch = &coding->scratch;
  Distinct distinct = {0};
  if (count < FEWEST_FOR_DISTINCT || grid.kind == GRID_DRIFTING ||
      !code_decision(coding, &coding->has_distinct,
                     !coding->decoding && find_distinct(scratch, indices, numbers, count, &distinct)))
    return code_details(coding, grid, details, context, indices, numbers, count);
  if (coding->decoding) require(find_distinct(scratch, indices, NULL, count, &distinct));
  uint32_t strays =
      code_details(coding, grid, details, context, distinct.indices, distinct.numbers, distinct.count);
  FOR_EACH (i, coding->decoding || coding->options.lossy ? count : 0)
    numbers[i] = distinct.numbers[distinct.places[i]];
  return (uint64_t)strays * count / distinct.count;
}
