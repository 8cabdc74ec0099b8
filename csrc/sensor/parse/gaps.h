// Formats such as TDMS put a header ahead of each packet of samples. Unless its size is a multiple of a
// sample's, the samples after it lie at other offsets. This finds such a gap, so that it can be spelled out.
//
// It compares a window of samples as they are read now, and from each of the next few bytes. Where another
// offset makes far more sense of it, the gap lies between the last samples that make sense the old way and
// the first that do the new way.
#pragma once

#include "fields.h"

// In samples. Windows lie far apart, which is quicker, until a stream has shown a gap.
enum { GAP_WINDOW = 24, GAP_STRIDE = 64, FIRST_GAP_STRIDE = 509 };

typedef struct {
  SampleType type;
  size_t row_size;
} RowShape;

// Floats count by whether they are of a usual size, and integers by their change to the next row.
INLINE int oddness(const uint8_t *at, RowShape shape) {
  uint64_t field = field_at(at, shape.type);
  if (shape.type.form == FORM_FLOAT) return 8 * !is_usual_float(field, shape.type);
  return change_bits(field_at(at + shape.row_size, shape.type) - field, shape.type);
}

static int window_oddness(const uint8_t *at, RowShape shape) {
  int sum = GAP_WINDOW;
  FOR_EACH (i, GAP_WINDOW) sum += oddness(at + i * shape.type.size, shape);
  return sum;
}

// The offset, below a sample's size, at which two windows in a row are clearly least odd, or 0.
static int better_offset(const uint8_t *at, RowShape shape) {
  int least = window_oddness(at, shape) * 2 / 3, best = 0;
  for (int offset = 1; offset < shape.type.size && least > GAP_WINDOW; offset++) {
    int odd = window_oddness(at + offset, shape);
    if (odd < least) least = odd, best = offset;
  }
  at += GAP_WINDOW * shape.type.size;
  return best && 3 * window_oddness(at + best, shape) < 2 * window_oddness(at, shape) ? best : 0;
}

// How many of `count` samples, from `at` on in steps of `step` bytes, are on the whole no odder than `limit`.
static size_t sensible_run(const uint8_t *at, ptrdiff_t step, size_t count, int limit, RowShape shape) {
  size_t run = 0;
  int doubt = 0;
  for (size_t i = 0; i < count && doubt < 64; i++, at += step) {
    int odd = oddness(at, shape);
    doubt += odd > limit ? 4 * (odd - limit) : -1;
    if (doubt <= 0) doubt = 0, run = i + 1;
  }
  return run;
}

// If a gap starts within the first `row_count` rows, lowers that to the rows ahead of it and returns its
// size.
static size_t find_gap(const SensorOptions *options, Span rest, bool had_gaps, uint32_t *row_count) {
  size_t size = options->sample_size, row_size = size * options->channels, end = *row_count * row_size;
  RowShape shape = {{options->form, size, options->big_endian}, row_size};
  size_t reach = (2 * GAP_WINDOW + 1) * size + row_size + 8,
         stride = (had_gaps ? GAP_STRIDE : FIRST_GAP_STRIDE) * size;
  for (size_t at = row_size; at + row_size < end && at + reach <= rest.size; at += stride) {
    int offset = better_offset(rest.data + at, shape);
    if (!offset) continue;
    const uint8_t *after = rest.data + at + offset;
    int limit = window_oddness(after + GAP_WINDOW * size, shape) / GAP_WINDOW + 2;
    size_t from = at - MIN(at, 3 * stride);
    from += size * sensible_run(rest.data + from, size, (at - from) / size, limit, shape);
    *row_count = MAX(from / row_size, 1);
    size_t start = *row_count * row_size;
    return at + offset - size * sensible_run(after - size, -size, (at - start) / size, limit, shape) - start;
  }
  return 0;
}
