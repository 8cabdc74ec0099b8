// A step that dwarfs the noise is an event even if its like has been seen before, as when a pump fails a
// second time. The way back is none, and neither are the leaps of a channel that makes them as a habit.
#pragma once

#include "sensor/lane_math.h"

static const float STEPS_IN_LEAP = 40, LEAPS_OF_A_HABIT = 4, LEAP_LIFETIME = 16384;  // in readings

// Starts zeroed.
typedef struct {
  uint64_t last;     // the reading at which the last one was
  float count;       // it fades
  float home;        // the level that it left
  float usual_step;  // or 0 while it is not known
  float size;        // in usual steps, of one in the current frame that is an event, or 0
  bool is_away;
} Leaps;

OUTLINE void note_leap(Leaps *leaps, float from, float to, uint64_t reading) {
  leaps->count = MAX(leaps->count - (reading - MIN(leaps->last, reading)) / LEAP_LIFETIME, 0);
  leaps->last = reading;
  bool is_return = leaps->is_away && 4 * magnitude(to - leaps->home) < magnitude(from - leaps->home);
  leaps->is_away = !is_return;
  if (is_return) return;
  leaps->home = from;
  leaps->count = MIN(leaps->count + 1, 2 * LEAPS_OF_A_HABIT);
  if (leaps->count <= LEAPS_OF_A_HABIT) leaps->size = MIN(magnitude(to - from) / leaps->usual_step, 1e9f);
}
