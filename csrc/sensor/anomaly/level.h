// Turns a channel's readings into the levels that the detector watches. A counter is new at every reading,
// so its level is its step.
#pragma once

#include "common/base.h"

// The first readings are only looked at: sensors often start with nonsense.
enum { LEVEL_LEAD_IN = 4 };

// Starts zeroed.
typedef struct {
  double origin, previous;  // levels are floats, so they are taken from a point nearby
  uint64_t rises, falls, missed;
  int readings;
  bool counter;
} Leveller;

// Whether the channel has just shown itself to be a counter, or not to be one after all.
INLINE bool leveller_changes_kind(Leveller *leveller) {
  uint64_t with = MAX(leveller->rises, leveller->falls), against = MIN(leveller->rises, leveller->falls);
  bool counter = leveller->counter ? against * 8 < with : against * 32 + 16 < with;
  if (counter == leveller->counter) return false;
  leveller->counter = counter;
  leveller->origin = leveller->previous;
  return true;
}

// The next reading is another recording's, so the step to it means nothing.
INLINE void leveller_break(Leveller *leveller) {
  leveller->readings = MIN(leveller->readings, LEVEL_LEAD_IN - 1);
}

// Returns false if the reading gives no level.
INLINE bool level_of(Leveller *leveller, double reading, float *level) {
  if (UNLIKELY(!__builtin_isfinite(reading))) {
    leveller->missed++;
    return false;
  }
  double step = reading - leveller->previous, rows = leveller->missed + 1;
  leveller->previous = reading;
  leveller->missed = 0;
  if (UNLIKELY(leveller->readings < LEVEL_LEAD_IN)) {
    if (++leveller->readings < LEVEL_LEAD_IN) leveller->origin = reading;
    return false;
  }
  leveller->rises += step > 0;
  leveller->falls += step < 0;
  double exact = leveller->counter ? step / rows : reading - leveller->origin;
  *level = MIN(MAX(exact, -1e18), 1e18);
  // A counter that goes back was reset or has wrapped, and its step is unknown.
  return !leveller->counter || step == 0 || (step > 0) == (leveller->rises > leveller->falls);
}
