// A channel's values lie on or near a grid, offset + index * step: hundredths for a price, or a converter's
// step times its gain for a voltage. Coding the index in place of the value leaves out the digits or bits
// that carry no information. The signal models code the index, and details.h what then remains.
#pragma once

#include "sensor/coding.h"

enum {
  GRID_PLAIN,     // whole multiples of a decimal unit
  GRID_TIGHT,     // a converter's step times a gain, rounded
  GRID_DRIFTING,  // the same around a moving offset, so that each point is taken from the value before
  GRID_LOOSE,     // values fall anywhere between the points
};

typedef struct {
  uint8_t kind;
  bool is_decimal;  // points are rounded to `exponent` and to `digits`
  uint8_t digits;
  uint8_t float_size;  // and then to a binary float, if this is not 0
  uint8_t printed;     // the digits that text shows of such a float, or 0 for the fewest
  int16_t exponent;
  int64_t multiple, remainder;  // of a plain grid, in its units
  double step, offset;
} Grid;

enum { GRID_DIGITS = 18, MOST_NUDGE = 7, MOST_CACHE_BITS = 16 };

OUTLINE Grid plain_grid(int exponent, int64_t multiple, int64_t remainder) {
  return (Grid){.is_decimal = true,
                .digits = GRID_DIGITS,
                .exponent = exponent,
                .multiple = multiple,
                .remainder = remainder,
                .step = times_ten_to(multiple, exponent),
                .offset = times_ten_to(remainder, exponent)};
}

OUTLINE bool same_grid(const Grid *a, const Grid *b) {
  return a->kind == b->kind && a->is_decimal == b->is_decimal && a->digits == b->digits &&
         a->float_size == b->float_size && a->printed == b->printed && a->exponent == b->exponent &&
         a->multiple == b->multiple && a->remainder == b->remainder && a->step == b->step &&
         a->offset == b->offset;
}

OUTLINE void code_grid(Coding *coding, Grid *grid) {
  Grid coded = {.kind = code_at_most(coding, ABOUT_PLAN, PLAN_GRID_KIND, grid->kind, GRID_LOOSE)};
  int kind = coded.kind,
      size = code_at_most(coding, ABOUT_PLAN, PLAN_FLOAT_SIZE, bit_length(grid->float_size >> 1), 3);
  coded.is_decimal =
      kind == GRID_PLAIN || code_at_most(coding, ABOUT_PLAN, PLAN_IS_DECIMAL, grid->is_decimal, 1);
  require(size || (coded.is_decimal && !coding->float_size));
  if (coded.is_decimal)
    coded.exponent =
        unzigzag(code_at_most(coding, ABOUT_PLAN, PLAN_EXPONENT, zigzag(grid->exponent), 2 * MOST_EXPONENT));
  if (kind == GRID_PLAIN) {
    int64_t multiple = code_by_length(coding, ABOUT_PLAN, PLAN_MULTIPLE, grid->multiple);
    require(multiple > 0);
    coded =
        plain_grid(coded.exponent, multiple,
                   multiple > 1 ? code_by_length(coding, ABOUT_PLAN, PLAN_REMAINDER, grid->remainder) : 0);
  } else {
    if (coded.is_decimal)
      coded.digits = code_at_most(coding, ABOUT_PLAN, PLAN_DIGITS, grid->digits, GRID_DIGITS);
    coded.step = double_of(code_bits(coding->coder, bits_of(grid->step), 63));
    if (code_at_most(coding, ABOUT_PLAN, PLAN_HAS_OFFSET, grid->offset != 0, 1))
      coded.offset = double_of(code_bits(coding->coder, bits_of(grid->offset), 64));
    require(is_finite(coded.step) && is_finite(coded.offset));
  }
  coded.float_size = size ? 1 << size : 0;
  if (size && !coding->float_size)
    coded.printed = code_at_most(coding, ABOUT_PLAN, PLAN_PRINTED_DIGITS, grid->printed, MOST_DIGITS);
  *grid = coded;
}

INLINE double grid_point(const Grid *grid, int64_t index) {
  return grid->offset + (double)index * grid->step;
}

// Off a half, so that no decimal lies on the border between two points.
#define GRID_BORDER (0.5 + 0x1p-13)

INLINE bool index_near(const Grid *grid, double distance, int64_t *index) {
  double steps = distance / grid->step;
  if (!(size_of(steps) < 0x1p62)) return false;
  *index = rounded_down(steps + GRID_BORDER);
  return true;
}

// A grid point as a whole number of decimal units, or as the ordinal of a float.
typedef struct {
  int64_t nearest, lowest;
  uint64_t choices;  // on a loose grid: how many from `lowest` on belong to the point
  int exponent;
} RoundedPoint;

INLINE int64_t count_at(const Grid *grid, double x, int exponent) {
  return grid->is_decimal ? rounded(times_ten_to(x, -exponent)) : ordinal_of(x, grid->float_size);
}

INLINE RoundedPoint round_point(const Grid *grid, int64_t index, double point) {
  RoundedPoint near = {.exponent = grid->exponent};
  if (grid->kind == GRID_PLAIN) return near.nearest = index * grid->multiple + grid->remainder, near;
  if (!is_finite(point)) point = 0;
  double reach = grid->kind == GRID_LOOSE ? grid->step / 2 : 0;
  if (grid->is_decimal) {
    if (size_of(point) > reach)
      near.exponent = MAX(near.exponent, decimal_order(size_of(point) - reach) - grid->digits);
    if (grid->digits >= GRID_DIGITS - 1 || size_of(point) <= reach)
      near.exponent = MAX(near.exponent, decimal_order(size_of(point) + reach) - GRID_DIGITS);
  }
  near.nearest = count_at(grid, point, near.exponent);
  if (grid->kind != GRID_LOOSE) return near;
  double half = grid->is_decimal ? times_ten_to(0.5, near.exponent) : 0,
         low = point - GRID_BORDER * grid->step + half;
  if (!is_finite(low)) return near;
  near.lowest = count_at(grid, low, near.exponent);
  near.choices = count_at(grid, low + grid->step, near.exponent) - near.lowest + !grid->is_decimal;
  return near;
}

// The ordinal of a count's float, as the samples hold it or as it was printed.
INLINE int64_t ordinal_at(const Grid *grid, int float_size, int64_t count, int exponent) {
  int size = float_size ? float_size : 8;
  if (grid->is_decimal) count = ordinal_of(times_ten_to(count, exponent), grid->float_size);
  return size == grid->float_size ? count : ordinal_of(ordinal_value(count, grid->float_size), size);
}

// `nudge` is in the last bit of a float, which careless arithmetic or parsing moves.
INLINE Number number_at(const Grid *grid, int float_size, int64_t count, int exponent, int nudge) {
  if (!grid->float_size) return decimal(count, exponent);
  int64_t ordinal = ordinal_at(grid, float_size, count, exponent) + nudge;
  if (float_size) return (Number){.digits = ordinal_bits(ordinal, float_size)};
  return printed(ordinal_value(ordinal, 8), grid->printed);
}

OUTLINE Number number_on(const Grid *grid, int float_size, int64_t index, double point) {
  RoundedPoint near = round_point(grid, index, point);
  return number_at(grid, float_size, near.nearest, near.exponent, 0);
}
