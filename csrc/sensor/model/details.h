// Codes what it takes to get from a grid point to a value's very digits or bits. That is mostly nothing, or
// the same as the last time at that point. A value that no point leads to is a stray, and is sent whole.
#pragma once

#include "grid.h"

// Starts zeroed.
typedef struct {
  // By the low bits of an index: the last value at that point. A tight grid has many points, whose details
  // are nearly all one symbol, so it keeps only a byte for each.
  void *cache;
  uint32_t cache_mask;
  Number stray;   // the last value that no point led to
  Number last;    // the cache of a channel that has none
  int64_t index;  // of the last value
  double value;
} Details;

INLINE size_t cache_size(const Grid *grid, int bits) {
  return (grid->kind == GRID_TIGHT ? 1 : sizeof(Number)) << bits;
}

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
OUTLINE bool find_indices(const Grid *given, Details details, int float_size, const Number *numbers,
                          uint32_t count, int64_t *indices) {
  const Grid copy = *given, *grid = &copy;  // which no store can alias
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

enum {
  DETAIL_NONE,
  DETAIL_CACHED,
  DETAIL_NEAR,
  DETAIL_NUDGED,
  DETAIL_STRAY_AGAIN,
  DETAIL_STRAY,
  DETAIL_SHORT
};

typedef struct {
  int kind, nudge;
  int64_t count;
} Detail;

// The commonest details have symbols of their own: a nudge of up to 2, or a count that is off by up to 3.
static const int8_t SHORT_COUNTS[16] = {[DETAIL_SHORT + 4] = -1, 1, -2, 2, -3, 3};
static const int8_t SHORT_NUDGES[16] = {[DETAIL_SHORT] = -1, 1, -2, 2};

INLINE int short_kind(Detail detail, RoundedPoint near) {
  uint64_t count = zigzag(detail.count - near.nearest), nudge = zigzag(detail.nudge);
  if (!count & (nudge <= 4)) return (DETAIL_SHORT - 1 + nudge) & -(nudge > 0);
  return !nudge && count <= 6 ? DETAIL_SHORT + 3 + (int)count : detail.kind;
}

INLINE Detail find_detail(const Grid *grid, int float_size, RoundedPoint near, Number number) {
  Detail detail = {.kind = DETAIL_STRAY}, stray = detail;
  if (!grid->float_size) {
    if (!count_units(number, near.exponent, &detail.count)) return stray;
  } else {
    double x = number_value(number, float_size);
    if (!is_finite(x) || (!float_size && x && !read_back(number, grid->printed, &x))) return stray;
    detail.count = count_at(grid, x, near.exponent);
    int64_t nudge = ordinal_of(x, float_size ? float_size : 8) -
                    ordinal_at(grid, float_size, detail.count, near.exponent);
    if (absolute(nudge) > MOST_NUDGE) return stray;
    detail.nudge = nudge;
    if (!float_size && !x && number.digits) return stray;
  }
  detail.kind = DETAIL_NEAR + (detail.nudge != 0);
  // On a loose grid the nearest count is no likelier than the others, unless it is 0.
  if (grid->kind != GRID_LOOSE || (detail.count == near.nearest && (near.choices < 2 || !near.nearest))) {
    detail.kind = short_kind(detail, near);
    if (grid->kind != GRID_LOOSE || detail.kind != DETAIL_NUDGED) return detail;
  }
  return (uint64_t)(detail.count - near.lowest) < near.choices ? detail : stray;
}

OUTLINE Number code_stray(Coding *coding, uint32_t context, Number number) {
  if (coding->float_size)
    return (Number){.digits = code_bits(coding->coder, number.digits, 8 * coding->float_size)};
  uint32_t head = code_at_most(coding, ABOUT_DETAIL, context, 2 * zigzag(number.exponent) + number.negative,
                               4 * MOST_EXPONENT);
  uint64_t digits = code_by_length(coding, ABOUT_DETAIL, context + 1, number.digits);
  return (Number){.digits = digits, .exponent = unzigzag(head >> 1), .negative = head & 1 && digits};
}

OUTLINE Detail code_long_detail(Coding *coding, const Grid *grid, uint32_t context, RoundedPoint near,
                                Detail detail) {
  if (grid->kind == GRID_LOOSE) {
    require(near.choices);
    detail.count = near.lowest + code_uniform(coding->coder, detail.count - near.lowest, near.choices);
  } else {
    uint32_t about = context + 8 + 2 * (uint8_t)near.exponent + (detail.kind == DETAIL_NUDGED);
    detail.count = near.nearest + code_signed(coding, ABOUT_DETAIL, about, detail.count - near.nearest);
  }
  if (detail.kind == DETAIL_NUDGED)
    detail.nudge = code_choice(coding, ABOUT_DETAIL, context - 1, detail.nudge + 8) - 8;
  return detail;
}

// `context` is the channel's. Returns how many values were strays.
OUTLINE uint32_t code_details(Coding *coding, Grid grid, Details *kept, uint32_t context,
                              const int64_t *indices, Number *numbers, uint32_t count) {
  Details details = *kept;
  int float_size = coding->float_size;
  uint32_t strays = 0, contexts[6];
  bool was_stray = false, decoding = coding->decoding;
  uint8_t *symbols = grid.kind == GRID_TIGHT ? details.cache : NULL;
  context = hash_pair(context, grid.kind);
  FOR_EACH (i, 6) contexts[i] = hash_pair(context, i);
  FOR_EACH (i, count) {
    int64_t index = indices[i];
    Number number = decoding ? (Number){0} : numbers[i];
    Number *cached =
        details.cache && !symbols ? (Number *)details.cache + (index & details.cache_mask) : &kept->last;
    uint32_t tag = 2 * index + 1;
    double point = point_after(&grid, &details, index);
    bool known = cached->tag == tag;
    RoundedPoint near = {0};
    Detail detail = {.kind = DETAIL_CACHED};
    if (!decoding && !(known && same_number(*cached, number))) {
      detail = find_detail(&grid, float_size, near = round_point(&grid, index, point), number);
      if (detail.kind == DETAIL_STRAY && same_number(details.stray, number)) detail.kind = DETAIL_STRAY_AGAIN;
    }
    uint32_t about = contexts[known + (known & (index == details.index)) + 3 * was_stray];
    uint8_t *symbol = symbols ? &symbols[index & details.cache_mask] : NULL;
    if (symbol && *symbol && !known) about = hash_pair(ABOUT_DETAIL << 16, *symbol);
    int kind = detail.kind =
        code_nibble(coding->coder, coding->nodes, coding->trust[ABOUT_DETAIL].depth, about, detail.kind);
    if (symbol && kind != DETAIL_CACHED) *symbol = kind + 1;
    was_stray = kind == DETAIL_STRAY_AGAIN || kind == DETAIL_STRAY;
    if (kind == DETAIL_CACHED) {
      number = *cached;
    } else if (UNLIKELY(was_stray)) {
      if (kind == DETAIL_STRAY) details.stray = code_stray(coding, context + 6, number), strays++;
      number = details.stray;
    } else {
      if (decoding) near = round_point(&grid, index, point);
      if (kind == DETAIL_NEAR || kind == DETAIL_NUDGED) {
        detail = code_long_detail(coding, &grid, context, near, detail);
      } else {
        detail = (Detail){.count = near.nearest + SHORT_COUNTS[kind], .nudge = SHORT_NUDGES[kind]};
      }
      if (decoding) number = number_at(&grid, float_size, detail.count, near.exponent, detail.nudge);
    }
    // Both directions must work from the same spelling of the same value.
    if (grid.kind == GRID_DRIFTING && !float_size) number = without_zeros(number);
    details_follow(&details, &grid, float_size, index, number);
    numbers[i] = number;
    number.tag = tag;
    if (kind != DETAIL_STRAY_AGAIN) *cached = number;
  }
  details.last = kept->last;
  *kept = details;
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
