// One channel's values in one block, as the signal models see them.
#pragma once

#include "sensor/coding.h"
#include "sensor/lane_math.h"

enum { FRAME = LANES, MOST_REFERENCES = 5 };

enum { JUMP_NONE, JUMP_TO_KNOWN, JUMP_TO_NEW };

// Where the values turn to another device, and how that one's last changed.
typedef struct {
  float change;
  uint32_t kind;
} Jump;

// What a channel tells those after it. Each array has FRAME values of room at both ends.
typedef struct {
  float *changes;
  float *levels;     // ahead of each change: how far the channel was from its recent mean
  float *surprises;  // each error over the expected one
} Trace;

typedef struct {
  uint32_t count;
  const uint32_t *rows;  // NULL if there is one value in every row
  uint64_t row_hash;
  int64_t *changes;      // of the grid index
  const Jump *jumps;     // may be NULL
  const uint16_t *lags;  // for each frame: how far back an encoder knows a copy to be. May be NULL.
  Trace trace;
} Series;

OUTLINE float *padded_floats(Scratch *scratch, uint32_t count) {
  float *values = TAKE(scratch, float, count + 2 * FRAME) + FRAME;
  memset(values - FRAME, 0, FRAME * sizeof(float));
  memset(values + count, 0, FRAME * sizeof(float));
  return values;
}

INLINE Trace new_trace(Scratch *scratch, uint32_t count) {
  Trace trace;
  trace.changes = padded_floats(scratch, count);
  trace.levels = padded_floats(scratch, count);
  trace.surprises = padded_floats(scratch, count);
  return trace;
}

INLINE bool same_rows(const Series *a, const Series *b) {
  return a->count == b->count && a->row_hash == b->row_hash;
}

// So that the work stays in proportion to the values of `series`.
INLINE bool can_align(const Series *other, const Series *series) {
  return other->count <= 4 * series->count + 16;
}

// The trace of `other`, which may be NULL, at the rows of `series`. `places` has a zero for each row.
OUTLINE Trace trace_beside(Scratch *scratch, const Series *other, const Series *series, uint32_t *places) {
  if (other && same_rows(other, series)) return other->trace;
  Trace trace = new_trace(scratch, series->count);
  bool usable = other && can_align(other, series);
  FOR_EACH (i, usable ? other->count : 0) places[other->rows[i]] = i + 1;
  FOR_EACH (i, series->count) {
    uint32_t place = usable ? places[series->rows[i]] : 0;
    trace.changes[i] = place ? other->trace.changes[place - 1] : 0;
    trace.levels[i] = place ? other->trace.levels[place - 1] : 0;
    trace.surprises[i] = place ? other->trace.surprises[place - 1] : 1;
  }
  FOR_EACH (i, usable ? other->count : 0) places[other->rows[i]] = 0;
  return trace;
}
