// A channel's values lie on or near a grid. A value is the index of its grid point, which the signal models
// code, and then its detail: what it takes to get from that point to the very digits or bits.
#pragma once

#include "coding.h"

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
  Grid coded = {.kind = code_at_most(coding, ABOUT_PLAN, 0, grid->kind, GRID_LOOSE)};
  int kind = coded.kind, size = code_at_most(coding, ABOUT_PLAN, 1, bit_length(grid->float_size >> 1), 3);
  coded.is_decimal = kind == GRID_PLAIN || code_at_most(coding, ABOUT_PLAN, 2, grid->is_decimal, 1);
  require(size || (coded.is_decimal && !coding->float_size));
  if (coded.is_decimal)
    coded.exponent = unzigzag(code_at_most(coding, ABOUT_PLAN, 3, zigzag(grid->exponent), 2 * MOST_EXPONENT));
  if (kind == GRID_PLAIN) {
    int64_t multiple = code_by_length(coding, ABOUT_PLAN, 4, grid->multiple);
    require(multiple > 0);
    coded = plain_grid(coded.exponent, multiple,
                       multiple > 1 ? code_by_length(coding, ABOUT_PLAN, 5, grid->remainder) : 0);
  } else {
    if (coded.is_decimal) coded.digits = code_at_most(coding, ABOUT_PLAN, 6, grid->digits, GRID_DIGITS);
    coded.step = double_of(code_bits(coding->coder, bits_of(grid->step), 63));
    if (code_at_most(coding, ABOUT_PLAN, 7, grid->offset != 0, 1))
      coded.offset = double_of(code_bits(coding->coder, bits_of(grid->offset), 64));
    require(is_finite(coded.step) && is_finite(coded.offset));
  }
  coded.float_size = size ? 1 << size : 0;
  if (size && !coding->float_size)
    coded.printed = code_at_most(coding, ABOUT_PLAN, 8, grid->printed, MOST_DIGITS);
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
} Spot;

INLINE int64_t count_at(const Grid *grid, double x, int exponent) {
  return grid->is_decimal ? rounded(times_ten_to(x, -exponent)) : ordinal_of(x, grid->float_size);
}

OUTLINE Spot spot_at(const Grid *grid, int64_t index, double point) {
  Spot spot = {.exponent = grid->exponent};
  if (grid->kind == GRID_PLAIN) return spot.nearest = index * grid->multiple + grid->remainder, spot;
  if (!is_finite(point)) point = 0;
  double reach = grid->kind == GRID_LOOSE ? grid->step / 2 : 0;
  if (grid->is_decimal) {
    if (size_of(point) > reach)
      spot.exponent = MAX(spot.exponent, decimal_order(size_of(point) - reach) - grid->digits);
    if (grid->digits >= GRID_DIGITS - 1 || size_of(point) <= reach)
      spot.exponent = MAX(spot.exponent, decimal_order(size_of(point) + reach) - GRID_DIGITS);
  }
  spot.nearest = count_at(grid, point, spot.exponent);
  if (grid->kind != GRID_LOOSE) return spot;
  double half = grid->is_decimal ? times_ten_to(0.5, spot.exponent) : 0,
         low = point - GRID_BORDER * grid->step + half;
  if (!is_finite(low)) return spot;
  spot.lowest = count_at(grid, low, spot.exponent);
  spot.choices = count_at(grid, low + grid->step, spot.exponent) - spot.lowest + !grid->is_decimal;
  return spot;
}

// The ordinal of a count's float, as the samples hold it or as it was printed.
INLINE int64_t ordinal_at(const Grid *grid, int float_size, int64_t count, int exponent) {
  int size = float_size ? float_size : 8;
  if (grid->is_decimal) count = ordinal_of(times_ten_to(count, exponent), grid->float_size);
  return size == grid->float_size ? count : ordinal_of(ordinal_value(count, grid->float_size), size);
}

// `nudge` is in the last bit of a float, which careless arithmetic or parsing moves.
static inline Number number_at(const Grid *grid, int float_size, int64_t count, int exponent, int nudge) {
  if (!grid->float_size) return decimal(count, exponent);
  int64_t ordinal = ordinal_at(grid, float_size, count, exponent) + nudge;
  if (float_size) return (Number){.digits = ordinal_bits(ordinal, float_size)};
  return printed(ordinal_value(ordinal, 8), grid->printed);
}

INLINE Number number_on(const Grid *grid, int float_size, int64_t index, double point) {
  Spot spot = spot_at(grid, index, point);
  return number_at(grid, float_size, spot.nearest, spot.exponent, 0);
}

// Starts zeroed.
typedef struct {
  Number *cache;  // the last value at each point, by the low bits of its index
  uint32_t cache_mask;
  Number stray;   // the last value that no point led to
  Number last;    // the cache of a channel that has none
  int64_t index;  // of the last value
  double value;
} Details;

INLINE double point_after(const Grid *grid, const Details *details, int64_t index) {
  if (grid->kind != GRID_DRIFTING) return grid_point(grid, index);
  return details->value + (double)(index - details->index) * grid->step;
}

INLINE void details_follow(Details *details, const Grid *grid, int float_size, int64_t index, Number number) {
  details->index = index;
  if (grid->kind != GRID_DRIFTING) return;
  double value = number_value(number, float_size);
  if (is_finite(value)) details->value = value;
}

// Gives each number the index of its nearest point, or else the index before.
// Returns whether all are known to be their points' own numbers.
OUTLINE bool find_indices(const Grid *grid, Details details, int float_size, const Number *numbers,
                         uint32_t count, int64_t *indices) {
  bool drifts = grid->kind == GRID_DRIFTING, whole = grid->kind == GRID_PLAIN && !grid->float_size,
       pure = !drifts;
  int64_t multiple = grid->multiple, remainder = grid->remainder;
  FOR_EACH (i, count) {
    int64_t index;
    if (whole && LIKELY(count_units(numbers[i], grid->exponent, &index))) {
      if (multiple > 1) {
        int64_t units = index;
        index = (units - remainder) / multiple;
        pure &= index * multiple + remainder == units;
      }
      details.index = indices[i] = index;
      continue;
    }
    double distance = number_value(numbers[i], float_size) - (drifts ? details.value : grid->offset);
    indices[i] = index = index_near(grid, distance, &index) ? index + drifts * details.index : details.index;
    pure = pure && same_number(number_on(grid, float_size, index, grid_point(grid, index)), numbers[i]);
    details_follow(&details, grid, float_size, index, numbers[i]);
  }
  return pure;
}

enum { DETAIL_NONE, DETAIL_CACHED, DETAIL_NEAR, DETAIL_NUDGED, DETAIL_STRAY_AGAIN, DETAIL_STRAY };

typedef struct {
  int kind, nudge;
  int64_t count;
} Detail;

static inline Detail find_detail(const Grid *grid, int float_size, Spot spot, Number number) {
  Detail detail = {.kind = DETAIL_STRAY}, stray = detail;
  if (!grid->float_size) {
    if (!count_units(number, spot.exponent, &detail.count)) return stray;
  } else {
    double x = number_value(number, float_size);
    if (!is_finite(x) || (!float_size && x && !read_back(number, grid->printed, &x))) return stray;
    detail.count = count_at(grid, x, spot.exponent);
    int64_t nudge = ordinal_of(x, float_size ? float_size : 8) -
                    ordinal_at(grid, float_size, detail.count, spot.exponent);
    if (absolute(nudge) > MOST_NUDGE) return stray;
    detail.nudge = nudge;
    if (!float_size && !x && number.digits) return stray;
  }
  bool is_nearest =
      detail.count == spot.nearest && (grid->kind != GRID_LOOSE || spot.choices < 2 || !spot.nearest);
  if (is_nearest && !detail.nudge) return (Detail){.kind = DETAIL_NONE};
  if (grid->kind == GRID_LOOSE && (uint64_t)(detail.count - spot.lowest) >= spot.choices) return stray;
  detail.kind = detail.nudge ? DETAIL_NUDGED : DETAIL_NEAR;
  return detail;
}

OUTLINE Number code_stray(Coding *coding, uint32_t context, Number number) {
  if (coding->float_size)
    return (Number){.digits = code_bits(coding->coder, number.digits, 8 * coding->float_size)};
  uint32_t head = code_at_most(coding, ABOUT_DETAIL, context, 2 * zigzag(number.exponent) + number.negative,
                               4 * MOST_EXPONENT);
  uint64_t digits = code_by_length(coding, ABOUT_DETAIL, context + 1, number.digits);
  return (Number){.digits = digits, .exponent = unzigzag(head >> 1), .negative = head & 1 && digits};
}

// `context` is the channel's. Returns how many values were strays.
static uint32_t code_details(Coding *coding, const Grid *grid, Details *details, uint32_t context,
                             const int64_t *indices, Number *numbers, uint32_t count) {
  int float_size = coding->float_size;
  uint32_t strays = 0;
  bool was_stray = false;
  context = hash_pair(context, grid->kind);
  FOR_EACH (i, count) {
    int64_t index = indices[i];
    Number number = coding->decoding ? (Number){0} : numbers[i];
    Number *cached = details->cache ? &details->cache[index & details->cache_mask] : &details->last;
    uint32_t tag = 2 * index + 1;
    double point = point_after(grid, details, index);
    bool known = cached->tag == tag;
    Spot spot = {0};
    Detail detail = {.kind = DETAIL_CACHED};
    if (!coding->decoding && !(known && same_number(*cached, number))) {
      detail = find_detail(grid, float_size, spot = spot_at(grid, index, point), number);
      if (detail.kind == DETAIL_STRAY && same_number(details->stray, number))
        detail.kind = DETAIL_STRAY_AGAIN;
    }
    int kind = code_choice(coding, ABOUT_DETAIL,
                           context + known + (known && index == details->index) + 3 * was_stray, detail.kind);
    if (coding->decoding && kind != DETAIL_CACHED) spot = spot_at(grid, index, point);
    if (kind == DETAIL_CACHED) {
      number = *cached;
    } else if (kind >= DETAIL_STRAY_AGAIN) {
      if (kind == DETAIL_STRAY) details->stray = code_stray(coding, context + 6, number), strays++;
      number = details->stray;
    } else {
      if (kind == DETAIL_NONE) {
        detail.count = spot.nearest;
      } else if (grid->kind == GRID_LOOSE) {
        require(spot.choices);
        detail.count = spot.lowest + code_uniform(coding->coder, detail.count - spot.lowest, spot.choices);
      } else {
        uint32_t about = context + 8 + 2 * (uint8_t)spot.exponent + (kind == DETAIL_NUDGED);
        detail.count = spot.nearest + code_signed(coding, ABOUT_DETAIL, about, detail.count - spot.nearest);
      }
      if (kind == DETAIL_NUDGED)
        detail.nudge = code_choice(coding, ABOUT_DETAIL, context - 1, detail.nudge + 8) - 8;
      if (coding->decoding) number = number_at(grid, float_size, detail.count, spot.exponent, detail.nudge);
    }
    was_stray = kind >= DETAIL_STRAY_AGAIN;
    // Both directions must work from the same spelling of the same value.
    if (grid->kind == GRID_DRIFTING && !float_size) number = without_zeros(number);
    details_follow(details, grid, float_size, index, number);
    numbers[i] = number;
    if (kind != DETAIL_STRAY_AGAIN) *cached = number, cached->tag = tag;
  }
  return strays;
}

// For values that need no detail.
static void numbers_from_points(const Grid *grid, int float_size, const int64_t *indices, Number *numbers,
                                uint32_t count) {
  if (grid->kind == GRID_PLAIN && !grid->float_size) {
    Grid plain = *grid;
    FOR_EACH (i, count) numbers[i] = decimal(indices[i] * plain.multiple + plain.remainder, plain.exponent);
    return;
  }
  FOR_EACH (i, count) numbers[i] = number_on(grid, float_size, indices[i], grid_point(grid, indices[i]));
}
